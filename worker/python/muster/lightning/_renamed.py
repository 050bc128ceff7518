"""Explains a lookup of a metric by a name that the stage has changed."""

from collections import OrderedDict
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn

import yaml

from muster.lightning._names import name_in_stage


class RenamedMetrics(dict[str, Any]):
    """Logged values, whose KeyError for a metric's given name says what it was logged as."""

    def __missing__(self, key: object) -> NoReturn:
        """Raises KeyError, with the key's name in this stage if there is such a value."""
        for stage in ("validate", "test") if isinstance(key, str) else ():
            if (logged := name_in_stage(str(key), stage)) in self:
                raise KeyError(
                    f"{key!r} is logged as {logged!r} in this stage; read that, or keep the name "
                    f"with an Aggregate that has stages={stage!r}"
                )
        raise KeyError(key)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as an OrderedDict, which loads without Muster, and under torch's weights_only."""
        return OrderedDict, (), None, None, iter(self.items())


# It keeps its class on the way back from ddp_spawn's ranks, and is a plain mapping in YAML.
ForkingPickler.register(RenamedMetrics, lambda values: (RenamedMetrics, (dict(values),)))
for _dumper in yaml.Dumper, yaml.SafeDumper:
    _dumper.add_representer(RenamedMetrics, _dumper.represent_dict)
