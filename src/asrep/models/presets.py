"""Named settings."""

# Section 4.2 gives the sizes, dropout, L2, k and M. The rest is from the authors' code.
_PAPER: dict[str, object] = {
    "layers": 2,
    "max_length": 100,
    "l2": 0.0,
    "short_length": 18,
    "cap_length": True,
    "loss": "bce",
    "paper_layers": True,
    "batch_size": 128,
    "learning_rate": 1e-3,
    "beta2": 0.98,
    "weight_decay": 0.0,
    "sparse_updates": False,
    "averaging": False,
    "windows": False,
    "epochs": 200,
    "patience": 20,
}

PRESETS: dict[str, dict[str, object]] = {
    "paper-beauty": {**_PAPER, "dim": 128, "heads": 4, "dropout": 0.7, "prior_count": 15},
    "paper-phones": {**_PAPER, "dim": 32, "heads": 2, "dropout": 0.5, "prior_count": 17},
}
