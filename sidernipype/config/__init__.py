"""Options, presets, the study file and resources."""
