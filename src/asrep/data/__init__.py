"""Reading logs into histories. Internal."""
