"""Importing optional packages, and refusing frameworks that are too old."""

import contextlib
import importlib.util
import re
import sys
from collections.abc import Iterator

from muster._base.errors import Unsupported

# The oldest release of each framework that Muster supports, by the name that imports it. The
# `oldest` suite installs exactly these, and checks that the extras in pyproject.toml agree.
OLDEST = {
    "accelerate": "0.34",
    "lightning": "2.5.3",
    "pytorch_lightning": "2.5.3",
    "torch": "2.3",
    "torchmetrics": "1.0",
    "transformers": "4.46",
}


class _Unavailable(Unsupported, ImportError):
    """An optional package is absent or too old."""


@contextlib.contextmanager
def needs_package(package: str, feature: str) -> Iterator[None]:
    """A context manager around an import of `package`, which turns a failure into advice.

    It raises if the import fails, or the release is older than Muster supports. The error says that
    `feature` needs the package and what to install, and is both a muster.Unsupported and an
    ImportError.
    """
    try:
        yield
    except ImportError as error:
        refuse_if_old(package, feature)  # an old release may lack what the block imports from it
        message = f"{feature} needs {package}: pip install {package}"
        raise _Unavailable(message, name=package) from error
    refuse_if_old(package, feature)


def refuse_if_old(package: str, feature: str) -> None:
    """Raises Unsupported if `package` has been imported, and is older than Muster supports.

    The error, which is also an ImportError, says that `feature` needs a later release.
    """
    oldest = OLDEST.get(package)
    imported = str(getattr(sys.modules.get(package), "__version__", ""))
    if oldest and imported and _release_numbers(imported) < _release_numbers(oldest):
        raise _Unavailable(
            f"{feature} needs {package} {oldest} or later, and this is {imported}: "
            f"pip install --upgrade '{package}>={oldest}'",
            name=package,
        )


def _release_numbers(version: str) -> list[int]:
    """The first three numbers of a version, so that NVIDIA's "2.3.0a0+6ddf5cf" counts as 2.3.0."""
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def is_installed(package: str) -> bool:
    """Whether a package can be found, without importing it."""
    return importlib.util.find_spec(package) is not None
