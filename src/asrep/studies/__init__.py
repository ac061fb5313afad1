"""Comparisons, tuning and the paper's studies. Internal."""
