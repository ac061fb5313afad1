"""The packed transformer and its losses. Internal."""
