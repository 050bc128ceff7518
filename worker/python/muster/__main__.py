"""`python -m muster`, which is the same as the `muster` command."""

from muster._cli.command import main

if __name__ == "__main__":
    main()
