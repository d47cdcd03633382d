"""Arrays only: folds, search, permutations and statistics."""
