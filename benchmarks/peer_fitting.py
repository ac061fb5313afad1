"""The peers' side of time_to_accuracy.py, which peer_runs.py starts in the peers' own environment.

It reads a job from each line of its input, and answers with a line of JSON for each point and then `null`.
A point has the processor seconds of fitting so far, and the top 10 of every case. Making the lists is off
the clock. Fits are kept in the job's folder, so they can be scored on other cases or trained further.
"""

import json
import pickle
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools.dataset import Dataset, IdMap, Interactions
from rectools.models import EASEModel, SASRecModel
from scipy.sparse import csr_matrix

K = 10
QUIET = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)

Events = dict[str, np.ndarray]  # "users", "items" and "ages", oldest first within a user


def report(seconds: float, lists: np.ndarray, **point: object) -> None:
    print(json.dumps({**point, "seconds": round(seconds, 3), "lists": lists.tolist()}), flush=True)


def dataset_of(users: np.ndarray, items: np.ndarray) -> Dataset:
    order = pd.to_datetime(np.arange(len(items)), unit="s")
    return Dataset.construct(
        pd.DataFrame({"user_id": users, "item_id": items, "weight": 1, "datetime": order})
    )


def windows(users: np.ndarray, length: int) -> np.ndarray:
    """A new user for each run of `length` events, since RecTools trains only on a user's newest events."""
    from_end = np.searchsorted(users, users, "right") - np.arange(len(users)) - 1
    return users * len(users) + from_end // length


def sasrec_model(train: Events, settings: dict, **trainer: object) -> tuple[SASRecModel, Dataset]:
    """RecTools' SASRec, not yet fitted, and the data set to fit it on."""
    seed_everything(0, verbose=False)
    settings, users = dict(settings), train["users"]
    if settings.pop("windows", False):
        users = windows(users, settings["session_max_len"] + 1)
    if "logits_t" in settings:
        settings["lightning_module_kwargs"] = {"logits_t": settings.pop("logits_t")}
        settings["similarity_module_kwargs"] = {"distance": "cosine"}
    model = SASRecModel(**settings, get_trainer_func=lambda: Trainer(**QUIET, **trainer))
    return model, dataset_of(users, train["items"])


def sasrec(train: Events, asked: Events, job: dict) -> None:
    """A point at each of the job's `epochs` but those `known`, up to the first past `limit` seconds."""
    users, histories = np.unique(asked["users"]), dataset_of(asked["users"], asked["items"])

    def top() -> np.ndarray:
        model.is_fitted = True
        found = model.recommend(users, histories, K, not job["repeats"], on_unsupported_targets="ignore")
        lists = np.full((len(users), K), -1)
        lists[found["user_id"].to_numpy(int), found["rank"].to_numpy(int) - 1] = found["item_id"]
        return lists

    class Finished(Exception):
        pass

    class Points(Callback):
        epoch, seconds, started = 0, 0.0, time.process_time()

        def on_train_epoch_start(self, trainer, module) -> None:
            for epoch in (epoch for epoch in job["epochs"] if epoch > self.epoch):
                if not (path := Path(job["folder"], f"{epoch}.pt")).exists():
                    break
                self.epoch, self.seconds, weights, optimiser, random = torch.load(path)
                module.load_state_dict(weights)
                trainer.optimizers[0].load_state_dict(optimiser)
                self.point(module, random)

        def on_train_epoch_end(self, trainer, module) -> None:
            self.epoch += 1
            if self.epoch in job["epochs"]:
                self.seconds += time.process_time() - self.started
                random, part = torch.get_rng_state(), Path(job["folder"], "part")
                state = module.state_dict(), trainer.optimizers[0].state_dict()
                torch.save((self.epoch, self.seconds, *state, random), part)
                part.rename(part.with_name(f"{self.epoch}.pt"))
                self.point(module, random)

        def point(self, module, random: torch.Tensor) -> None:
            if self.epoch not in job["known"]:
                report(self.seconds, top(), epoch=self.epoch)
            if self.seconds >= job["limit"] or self.epoch == job["epochs"][-1]:
                raise Finished
            module.train()
            torch.set_rng_state(random)
            self.started = time.process_time()

    model, dataset = sasrec_model(train, job["settings"], max_epochs=-1, callbacks=[Points()])
    with suppress(Finished):
        model.fit(dataset)


def matrix(events: Events, item_count: int, power: float, decay: float = 1) -> csr_matrix:
    """[users, items] each user's decayed count of an item, to a power. At 0, the newest event's weight."""
    weights = pd.Series(decay ** events["ages"]).groupby([events["users"], events["items"]])
    values = weights.sum() ** power if power else weights.max()
    places = tuple(values.index.get_level_values(level) for level in (0, 1))
    return csr_matrix((values.to_numpy(np.float32), places), (events["users"][-1] + 1, item_count))


def fitted(name: str, settings: dict, counts: csr_matrix) -> tuple[float, object]:
    """The seconds that the fit took, and the model."""
    if name == "ease":
        pairs = counts.tocoo()
        frame = pd.DataFrame(
            {"user_id": pairs.row, "item_id": pairs.col, "weight": pairs.data, "datetime": 0}
        )
        model = EASEModel(**settings)
        given = (Dataset(*(IdMap(np.arange(size)) for size in counts.shape), Interactions(frame)),)
    elif name == "als":
        model, given = AlternatingLeastSquares(**settings, random_state=0), (counts, False)
    else:
        model, given = BM25Recommender(**settings), (counts, False)
    started = time.process_time()
    model.fit(*given)
    return time.process_time() - started, model


def top_of(model: object, histories: csr_matrix, repeats: bool) -> np.ndarray:
    users = np.arange(histories.shape[0])
    if not isinstance(model, EASEModel):
        return model.recommend(users, histories, K, not repeats, recalculate_user=True)[0]
    # RecTools' own ranker makes the histories dense, which takes minutes. These are the same scores.
    model.weight = np.asfortranarray(model.weight)
    scores = histories @ model.weight.T
    if not repeats:
        scores[histories.nonzero()] = -np.inf
    return torch.from_numpy(scores).topk(K).indices.numpy()


def unordered(train: Events, asked: Events, job: dict) -> None:
    """EASE, ALS or BM25: one fit, and a point for each of the job's `decays` of the history."""
    settings, count, kept = dict(job["settings"]), job["item_count"], Path(job["folder"], "model")
    power = settings.pop("power", 0)
    if not kept.exists():
        part = kept.with_name("part")
        part.write_bytes(pickle.dumps(fitted(job["model"], settings, matrix(train, count, power))))
        part.rename(kept)
    seconds, model = pickle.loads(kept.read_bytes())
    for decay in job["decays"]:
        report(seconds, top_of(model, matrix(asked, count, power, decay), job["repeats"]), decay=decay)


def main() -> None:
    for job in map(json.loads, sys.stdin):
        train, asked = (dict(np.load(job[name])) for name in ("train", "asked"))
        (sasrec if job["model"] == "sasrec" else unordered)(train, asked, job)
        print("null", flush=True)


if __name__ == "__main__":
    main()
