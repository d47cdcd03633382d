"""The questions that can be asked of a set of maps."""
