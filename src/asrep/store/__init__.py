"""The model folder. Internal."""
