"""Moved to `asrep.data.summary`."""

from asrep.data.summary import ItemCount, commonest_items, repeat_rate, repeats_by_default, require_learnable

__all__ = ["ItemCount", "commonest_items", "repeat_rate", "repeats_by_default", "require_learnable"]
