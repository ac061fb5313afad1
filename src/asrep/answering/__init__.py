"""Requests and answers in the users' own ids. Nothing else turns ids into a model's indices and back."""
