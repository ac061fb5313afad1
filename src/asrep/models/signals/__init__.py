"""The signals that `auto` blends and that the simple baselines use alone, a file each. Internal."""
