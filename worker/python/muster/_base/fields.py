"""The columns of a result, as a tree in which dicts hold other columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from muster._base.column_types import Type, unescape_key
from muster._base.logical_types import fits_numpy
from muster._native import FIELD_FLAGS


@dataclass(eq=False)
class Field:
    """One column's name, type and shape."""

    index: int  # in the summary's list of fields
    key: str  # within the dict that holds it
    path: str  # the keys from the table down, joined by dots
    type: Type
    shape: tuple[int, ...]  # of one row, with -1 where the size varies
    has_missing: bool
    flags: int = 0  # of FIELD_FLAGS
    logical: str | None = None
    type_name: str = ""  # as people read it
    children: dict[str, "Field"] = field(default_factory=dict)

    @property
    def has_missing_elements(self) -> bool:
        """Whether some rows hold missing elements."""
        return bool(self.flags & FIELD_FLAGS["MISSING_ELEMENTS"])

    @property
    def fits_numpy(self) -> bool:
        """Whether a NumPy array of numbers or times can hold each row that is present."""
        has_dtype = fits_numpy(self.logical) if self.logical else self.type.is_number
        return has_dtype and not self.has_missing_elements

    @property
    def is_array(self) -> bool:
        """Whether all the column's rows together make one NumPy array of numbers or times."""
        return self.fits_numpy and -1 not in self.shape and not self.has_missing

    def descendants(self) -> Iterator["Field"]:
        """The fields inside this one at any depth, each dict before its contents."""
        for child in self.children.values():
            yield child
            yield from child.descendants()


def field_tree(listed: list[tuple[str, int, list[int], int, bool, int, str | None, str]]) -> Field:
    """Builds a tree from a summary's list of fields. Returns its root, which is the whole table.

    Each item is (name, type, shape, its parent's index or -1, has_missing, flags, logical type,
    the type as people read it).
    """
    root = Field(-1, "", "", Type.DICT, (), False)
    fields: list[Field] = []
    for index, item in enumerate(listed):
        name, code, shape, parent = item[:4]
        owner = fields[parent] if parent >= 0 else root
        key = unescape_key(name[len(listed[parent][0]) + 1 :] if parent >= 0 else name)
        path = f"{owner.path}.{key}" if parent >= 0 else key
        fields.append(Field(index, key, path, Type(code), tuple(shape), *item[4:]))
        owner.children[key] = fields[-1]
    return root
