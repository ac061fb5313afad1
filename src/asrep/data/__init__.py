"""The core types: events, histories, items and vocabularies. Internal."""
