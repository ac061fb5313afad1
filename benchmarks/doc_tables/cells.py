"""Result files in, Markdown out."""

import json

from recording import RESULTS

LOGS = {"beauty": "Beauty", "phones": "Phones", "movietweetings": "MovieTweetings", "retail": "Online Retail"}


def read(name: str) -> dict:
    found = json.loads((RESULTS / f"{name}.json").read_text())
    return found.get("figures", found)


def markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def gain(test: dict | None, scale: float = 1, form: str = "+.4f") -> str:
    return (
        "{} ({} to {})".format(*(f"{test[key] / scale:{form}}" for key in ("mean", "low", "high")))
        if test
        else ""
    )
