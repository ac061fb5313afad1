"""Protocols, metrics and intervals. Internal."""
