"""The parts of the `muster` command that are written in Python."""
