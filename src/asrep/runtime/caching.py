"""`functools.cached_property` without its lock.

On Python 3.11 that lock is one for all instances of a class, so a model that is loading would hold up the
requests to the one that serves. Python 3.12 dropped it too: two threads may both compute a value.
"""

import functools
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value


__all__ = ["cached_property"]
