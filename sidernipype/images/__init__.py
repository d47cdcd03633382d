"""Maps to a matrix and back: grids, registration, first-level models, masks."""
