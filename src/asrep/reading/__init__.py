"""Users' files and databases, read into the types of `asrep.data`. Internal."""
