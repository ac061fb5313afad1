"""Making a model to ship, keeping it fresh, and exporting its lists."""
