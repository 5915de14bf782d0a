"""Run the command line with ``python -m polyad``."""

from polyad.cli import main

main()
