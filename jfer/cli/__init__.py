"""The command line. Commands import what they need when they run, so `--help` is quick."""

from jfer.cli.commands import main

__all__ = ["main"]
