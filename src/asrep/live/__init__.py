"""The journal of a live server, and all that is made from it. Internal."""
