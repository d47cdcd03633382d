"""Array functions that fit a kernel to targets."""
