"""Runs the `muster` command, which is a C program that comes with the package."""

import os
import signal
import sys

from muster._session.aggregator import PROGRAM


def main() -> None:
    """Replaces this process with the `muster` C program, under the same arguments.

    It first restores the signals that Python ignores. For `export`, it sets MUSTER_PYTHON to this
    interpreter, unless that variable is set.
    """
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    if sys.argv[1:2] == ["export"]:  # for Parquet and Arrow, the command starts this Python again
        os.environ.setdefault("MUSTER_PYTHON", sys.executable)
    os.execv(PROGRAM, ["muster", *sys.argv[1:]])
