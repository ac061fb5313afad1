"""RecTools' side of speed.py, which runs it in RecTools' own environment: peer.py EVENTS.npz JOB.

RecTools pads every batch to one size, so its batches all cost the same. An epoch is therefore the median
of a few batches, times their number.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import rectools
from measuring import seconds
from pytorch_lightning import Callback, Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel

ENDS: list[float] = []  # outside the callback, which RecTools copies


class Clock(Callback):
    def on_train_batch_end(self, *_: object) -> None:
        ENDS.append(time.perf_counter())


def main() -> None:
    events, job = np.load(sys.argv[1]), json.loads(sys.argv[2])
    order = pd.to_datetime(np.arange(len(events["items"])), unit="s")
    frame = pd.DataFrame(
        {"user_id": events["users"], "item_id": events["items"], "weight": 1, "datetime": order}
    )
    dataset, users = Dataset.construct(frame), np.unique(events["users"])
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    model = SASRecModel(
        n_blocks=job["layers"],
        n_heads=job["heads"],
        n_factors=job["dim"],
        session_max_len=job["max_length"],
        dropout_rate=job["dropout"],
        loss={"bce": "BCE"}.get(job["loss"], job["loss"]),
        batch_size=job["batch_size"],
        get_trainer_func=lambda: Trainer(
            max_epochs=1, limit_train_batches=job["batches"], callbacks=[Clock()], **quiet
        ),
    )
    model.fit(dataset)
    batches = -(-len(users) // job["batch_size"])
    found = {"version": rectools.__version__, "epoch": float(np.median(np.diff(ENDS)[1:])) * batches}
    if job["recommend"]:
        found["all"] = seconds(lambda: model.recommend(users, dataset, k=10, filter_viewed=True), 3)
    print(json.dumps(found))


if __name__ == "__main__":
    main()
