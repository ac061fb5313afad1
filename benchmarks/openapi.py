"""Schemathesis against the OpenAPI document of `asrep serve`. Needs: pip install schemathesis"""

import subprocess
import sys
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from prometheus_client.parser import text_string_to_metric_families
from recording import record
from serving_process import HEADERS, serving

import asrep
from asrep.data.synthetic import shop

EXAMPLES = 150
# Not that every well-formed request is accepted: the schema cannot say which text is a time.
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
)


def statuses(metrics: str) -> dict[str, int]:
    """The server's own count of its answers."""
    counts = Counter()
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples:
            if sample.name == "asrep_requests_total":
                counts[sample.labels["status"]] += int(sample.value)
    return dict(sorted(counts.items()))


def main() -> None:
    events, _ = shop(users=300, items=60)
    model = asrep.train(events, model="asrep", settings={"dim": 16, "epochs": 2, "early_stopping": False})
    with TemporaryDirectory() as scratch:
        model.save(Path(scratch, "model"))
        with serving(Path(scratch, "model")) as server:
            command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
            command += ["--header", f"Authorization: {HEADERS['Authorization']}", "--seed", "0"]
            command += ["--checks", ",".join(CHECKS), "--max-examples", str(EXAMPLES)]
            passed = subprocess.run(command, cwd=scratch).returncode == 0
            counts = statuses(server.get("/metrics"))
    errors = sum(count for status, count in counts.items() if status.startswith("5"))
    about = {"schemathesis": version("schemathesis"), "checks": CHECKS, "passed": passed}
    record("openapi", {**about, "requests": sum(counts.values()), "5xx": errors, "statuses": counts})
    sys.exit(errors > 0 or not passed)


if __name__ == "__main__":
    main()
