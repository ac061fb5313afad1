"""Results as sentences and as self-contained pages. Internal."""
