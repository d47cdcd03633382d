"""Errors, files, names and threads, for every other part."""
