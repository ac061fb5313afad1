"""Text as vectors, by sentence-transformers."""

import sys
from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

from asrep.data.histories import Floats
from asrep.errors import InputError


def can_embed() -> bool:
    """Whether sentence-transformers is installed. It is not imported, which takes seconds."""
    return find_spec("sentence_transformers") is not None


def embed(texts: Sequence[str], model: str, device: str | None = None) -> Floats:
    """[texts, features]. `model` is a name on the Hugging Face hub, or a folder."""
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError as error:
        raise InputError(
            "To learn from a catalogue's text, install the extra: pip install 'asrep[text]'. "
            "Or give the catalogue a column of ready-made vectors."
        ) from error
    try:
        encoder = SentenceTransformer(model, device=device)
    except Exception as error:  # the hub, the network and each model's loader have their own errors
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"The text model {model!r} could not be loaded: {reason} "
            "Pass --text-model with a sentence-transformers model's name, or with a folder that holds one."
        ) from error
    vectors = encoder.encode(list(texts), batch_size=64, show_progress_bar=sys.stderr.isatty())
    return np.asarray(vectors, np.float32)
