"""One side of beside_release.py: a request and an epoch in this process, and the server's memory."""

import json
import statistics
import sys
from itertools import cycle
from pathlib import Path

import psutil
from measuring import seconds
from serving_process import HEADERS, bodies, serving

import asrep

model = asrep.load(sys.argv[1], device="cpu")
snapshot = model._engine.snapshot
requests = bodies(snapshot, 1000)
asked = cycle(json.loads(body)["history"] for body in requests)
request = seconds(lambda: model.recommend(next(asked)), 4000)
with serving(Path(sys.argv[1])) as server, server.connect() as connection:
    for body in requests:
        connection.request("POST", "/v1/recommend", body, HEADERS)
        connection.getresponse().read()
    resident = psutil.Process(server.pid).memory_info().rss
forward = [
    each.seconds
    for each in snapshot.training.epochs
    if each.validation and not any(word in each.stage for word in ("reverse", "prior"))
]
print(
    json.dumps(
        {
            "request ms": round(request * 1e3, 3),
            "server MB": round(resident / 1e6),
            "epoch": round(statistics.median(forward), 2),
        }
    )
)
