"""Next-item recommendation for people with very short histories."""
