"""The commands `sidernipype` and `sidernipype-apply`."""

from sidernipype.cli.commands import apply, main

__all__ = ["apply", "main"]
