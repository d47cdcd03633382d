"""Anything on disk to one table of maps."""
