"""Commands under torchrun. Some share their work; the others run on the first worker alone."""

import functools
import os
from collections.abc import Callable
from typing import ParamSpec

Options = ParamSpec("Options")

SHARED: set[str] = set()


def is_follower() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0"


def shared(command: Callable[Options, None]) -> Callable[Options, None]:
    """For a command with a `device` option, in which every worker takes part."""
    SHARED.add(command.__name__)

    @functools.wraps(command)
    def joining(*arguments: Options.args, **options: Options.kwargs) -> None:
        from asrep.runtime import workers
        from asrep.runtime.devices import pick_device

        with workers.joined(pick_device(str(options["device"] or "auto"))):
            command(*arguments, **options)

    return joining
