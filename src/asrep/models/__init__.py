"""The models, one a file. Internal."""
