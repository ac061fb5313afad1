"""Devices, seeds and progress. Internal."""
