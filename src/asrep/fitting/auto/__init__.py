"""Fitting `auto`: its networks, its validation set, its blend, and the verdict on it."""
