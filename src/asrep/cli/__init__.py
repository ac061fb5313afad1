"""The asrep command. Internal."""
