"""Importing optional packages. The extras in pyproject.toml state their lowest versions."""

import contextlib
import importlib.util
from collections.abc import Iterator

from muster._base.errors import Unsupported


class _NotInstalled(Unsupported, ImportError):
    """An optional package is absent."""


@contextlib.contextmanager
def needs_package(package: str, feature: str) -> Iterator[None]:
    """Turns an ImportError in the block into one saying that `feature` needs `package` installed.

    The error is both a muster.Unsupported and an ImportError.
    """
    try:
        yield
    except ImportError as error:
        message = f"{feature} needs {package}: pip install {package}"
        raise _NotInstalled(message, name=package) from error


def is_installed(package: str) -> bool:
    """Whether a package can be found, without importing it."""
    return importlib.util.find_spec(package) is not None
