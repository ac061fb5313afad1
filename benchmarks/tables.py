"""Writes the docs' tables from the files in results/: python benchmarks/tables.py.

A table goes between `<!-- table: NAME -->` and `<!-- end -->`.
"""

import json
import re
from pathlib import Path

from recording import RESULTS

from asrep.experiments.paper.published import METRICS, TABLE
from asrep.models.table import MODELS
from asrep.report.paper import HEADINGS, NAMES, seconds_of, table_rows

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LOGS = {"beauty": "Beauty", "phones": "Phones", "movietweetings": "MovieTweetings", "retail": "Online Retail"}
ROWS = {
    "beauty-sasrec": "`sasrec`",
    "phones-preset": "`sasrec`, preset `paper-phones`",
    "beauty": "`auto`",
    "beauty-high": "`auto`, `effort=high`",
    "beauty-titles": "`auto` with titles",
    "beauty-titles-high": "`auto` with titles, `effort=high`",
    "beauty-shuffled": "`auto`, equal times shuffled",
    "phones": "`auto`",
    "phones-high": "`auto`, `effort=high`",
}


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


def recall(row: dict) -> str:
    return f"{row['measured']['recall@5']['mean']:.4f}"


def audit() -> str:
    labels = {
        "sasrec": "SASRec, the preset",
        "clean": "ASReP, priors from the training items",
        "leaked": "ASReP, generator shown the held-out items",
        "published priors": "ASReP, the published priors",
    }
    rows = []
    for log in TABLE:
        found = read(f"leak-audit-{log}")
        published = found["published_gain"]["recall@5"]
        for name, row in found["rows"].items():
            lead, added = ((row[key] or {}).get("recall@5") for key in ("versus_sasrec", "versus_clean"))
            rows.append(
                [LOGS[log], labels[name], recall(row), gain(lead), gain(added), gain(added, published, ".0%")]
            )
        rows.append(
            [LOGS[log], "ASReP in the paper", f"{TABLE[log]['asrep'][0]:.4f}", f"{published:+.4f}", "", ""]
        )
    return markdown(
        ["Data", "Model", "Recall@5", "Over SASRec", "Added by the leak", "Of the paper's gain"], rows
    )


def table_1() -> str:
    return "\n\n".join(
        markdown([LOGS[log], *HEADINGS.values()], table_rows(read(f"paper-{log}"))) for log in TABLE
    )


def static() -> str:
    rows = []
    for log in TABLE:
        for name, row in read(f"static-baselines-{log}").items():
            published, *ours = row.values()
            rows.append(
                [LOGS[log], NAMES[name], f"{published:.4f}", *(f"{each['mean']:.4f}" for each in ours)]
            )
    return markdown(
        ["Data", "Recall@5", "Paper", "This protocol", "Also trained on the validation item"], rows
    )


def lengths() -> str:
    shown, rows = ["3", "4", "5", "7", "10", "15", "20+"], []
    for log in TABLE:
        found = read(f"paper-{log}")["by_length"]
        places = [list(found["users"]).index(group) for group in shown]
        rows.append([f"{LOGS[log]}: users", *(f"{found['users'][group]:,}" for group in shown)])
        rows += [
            [NAMES[name], *(f"{row[at]['mean']:.3f}" for at in places)]
            for name, row in found["recall@5"].items()
        ]
    return markdown(["Events", *shown], rows)


def grid() -> str:
    rows: dict[tuple[str, str], list[str]] = {}
    for log in TABLE:
        cells = read(f"paper-{log}")["grid"]["cells"]
        for cell in cells:
            rows.setdefault((LOGS[log], str(cell["M"])), []).append(
                f"{recall(cell)}, {seconds_of(cell):.0f} s"
            )
    header = ["Data", "M", *dict.fromkeys(f"k = {cell['k']}" for cell in cells)]
    return markdown(header, [[*key, *row] for key, row in rows.items()])


def pre_training() -> str:
    found = [read(f"paper-{log}")["ablation"] for log in TABLE]

    def cells(row: dict) -> list[str]:
        return [recall(row), gain((row["versus_neither"] or {}).get("recall@5"))]

    rows = [[name.capitalize(), *(cell for each in found for cell in cells(each[name]))] for name in found[0]]
    return markdown(["With", *(word for log in TABLE for word in (LOGS[log], "Difference"))], rows)


def leave_one_out() -> str:
    def row(log: str, label: str, model: dict) -> list[str]:
        return [
            LOGS[log],
            label,
            *(f"{model['sampled'][m]:.4f}" for m in METRICS),
            f"{model['full']['ndcg@10']:.4f}",
        ]

    rows = []
    for log in TABLE:
        rows.append(
            [LOGS[log], "ASReP in the paper, with the leak", *(f"{v:.4f}" for v in TABLE[log]["asrep"]), ""]
        )
        models = read(f"accuracy-{log}")["models"]
        rows += [row(log, f"`{name}`", models[name]) for name in ("popular", "linear")]
        for name, label in ROWS.items():
            if name.startswith(log) and (RESULTS / f"accuracy-{name}.json").exists():
                rows.append(row(log, label, next(iter(read(f"accuracy-{name}")["models"].values()))))
    return markdown(
        ["Data", "Model", "Sampled Recall@5", "Sampled NDCG@5", "Sampled MRR", "Full NDCG@10"], rows
    )


def by_date() -> str:
    names, rows = ["popular", "linear", "trending", "buy-again", "auto"], []
    for log in "movietweetings", "retail":
        found = read(f"accuracy-{log}")
        models, baseline = found["models"], found["protocol"]["baseline"]
        for users, value, test in (
            ("all", lambda model: model["full"]["ndcg@10"], "versus baseline"),
            ("1 to 4 events", lambda model: model["short ndcg@10"], "short versus baseline"),
        ):
            cells = [f"{value(models[name]):.4f}" if name in models else "" for name in names]
            rows.append(
                [LOGS[log], users, *cells, gain(models["auto"][test], value(models[baseline]), "+.1%")]
            )
    return markdown(["Data", "Users", *(f"`{name}`" for name in names), "Gain"], rows)


def ablation() -> str:
    found = {log: read(f"ablation-{log}") for log in LOGS}
    columns = [*((log, "recall@5") for log in TABLE), *((log, "ndcg@10") for log in LOGS)]

    def cell(row: dict | None, measure: str) -> str:
        return (
            f"{row[measure]:.4f}" + f", {row['short ' + measure]:.4f}" * (row["short cases"] >= 100)
            if row
            else ""
        )

    rows = [
        [
            "nothing" if part == "whole" else part,
            *(cell(found[log].get(part), measure) for log, measure in columns),
        ]
        for part in found["retail"]
    ]
    measures = {"recall@5": "sampled Recall@5", "ndcg@10": "full NDCG@10"}
    return markdown(["Without", *(f"{LOGS[log]}, {measures[measure]}" for log, measure in columns)], rows)


def settings() -> str:
    """A row for each meaning of a setting, with the models that have each default."""
    rows: dict[str, tuple[str, dict[str, list[str]]]] = {}
    for name, kind in MODELS.items():
        for key, field in kind.config_type.model_fields.items():
            value = "" if key == "graph" else json.dumps(field.default).strip('"')
            meaning = "Layers; for `lightgcn`, rounds of averaging." if key == "layers" else field.description
            rows.setdefault(key, (meaning, {}))[1].setdefault(value, []).append(name)
    cells, networks = [], [name for name, kind in MODELS.items() if "heads" in kind.config_type.model_fields]
    for key, (meaning, defaults) in rows.items():
        usual, *others = sorted(defaults, key=lambda value: -len(defaults[value]))
        owners = [name for names in defaults.values() for name in names]
        if set(owners) >= set(networks):
            owners = ["networks", *(name for name in owners if name not in networks)]
        exceptions = "".join(f"; {', '.join(defaults[value])} {value}" for value in others)
        cells.append([f"`{key}`", ", ".join(owners), usual + exceptions, meaning])
    return markdown(["Setting", "Models", "Default", "Meaning"], cells)


def speed() -> str:
    found = read("speed")
    jobs = {f"Epoch, {name}": row for name, row in found["epoch_seconds"].items()}
    jobs["Top 10 for all users"] = found["top_10_for_all_seconds"]
    jobs["One request in process, asrep's default model"] = found["one_request_seconds"]

    def time(seconds: float) -> str:
        return f"{seconds:.3g} s" if seconds > 0.1 else f"{seconds * 1000:.3g} ms"

    rows = []
    for job, row in jobs.items():
        share = f"{row['share_of_product_speed']:.0%}" if "share_of_product_speed" in row else ""
        rows.append([job, time(row["rectools"]), time(row["asrep"]), f"{row['times_faster']:g}", share])
    whole = found["default_train"]
    return markdown(
        ["Job", "RecTools", "asrep", "Times faster", f"Of {found['product_gflops']} GFLOPS"], rows
    ) + (
        f"\n\nThe whole of `asrep train beauty`, with validation and refit, takes {whole['seconds']:.0f} s and "
        f"{whole['peak_gb']} GB.\nThat is {whole['softmax_epochs_of_rectools']} of RecTools' full-softmax epochs."
    )


def production() -> str:
    reading, serving, swaps, kills, updating = map(read, ["reading", "serving", "swaps", "kills", "updating"])
    ours, openapi, memory = serving["asrep"], read("openapi"), swaps["resident_mb"]
    rows = {
        "reading.py": f"10 million rows are read in {reading['asrep']['seconds']} s and {reading['asrep']['peak_gb']} GB, "
        f"{reading['ratio']} times the time of a bare DuckDB read and sort.",
        "serving.py MODEL": f"The default model on Beauty answers {ours['per_second']:,.0f} requests a second on one core "
        f"at 32 connections (p50 {ours['p50_ms']} ms, p99 {ours['p99_ms']} ms), {serving['share']:.0%} of what an "
        "empty FastAPI route does.",
        "swaps.py MODEL": f"Of {swaps['requests']:,} requests across {swaps['swaps']} model swaps, one of them damaged, "
        f"{swaps['failed']} failed. The server held {', '.join(map(str, memory))} MB along the way.",
        "openapi.py": f"Of {openapi['requests']:,} requests made up by schemathesis, {openapi['5xx']} got a 5xx.",
        "kills.py": " ".join(
            f"`{command}` killed {row['kills']} times, {row['mid_save']} of them while saving, left {row['broken']} "
            "folders that did not open as the old or the new model."
            for command, row in kills.items()
        ),
        "updating.py": f"A week of MovieTweetings is taken in {updating['times_faster']} times faster than by training "
        f"afresh. On the next week, four weeks pooled, NDCG@10 is {updating['update']['ndcg@10']:.4f} against "
        f"{updating['afresh']['ndcg@10']:.4f} ({updating['ndcg_change']:+.1%}).",
    }
    return markdown(["`python benchmarks/`", "Finding"], [[f"`{key}`", text] for key, text in rows.items()])


def scale() -> str:
    def growth(name: str) -> str:
        found = read(f"scale-{name}")
        runs = [
            f"{run['events'] / 1e6:g} million events over {run['items']:,} items: {run['epoch_seconds']:g} s and {run['peak_gb']} GB."
            for run in found["runs"]
        ]
        return f"An epoch of {runs[0]} Of {runs[1]} That is {found['ratios']['epoch_seconds']} times the time and {found['ratios']['peak_gb']} times the memory."

    whole, shortlist = read("scale-whole"), read("scale-shortlist")
    rows = {
        "events": growth("events"),
        "catalogue": growth("catalogue"),
        "whole": f"10 million events, {whole['users']:,} users, {whole['items']:,} items. Reading, an epoch of each stage and "
        f"saving peak at {whole['train']['peak_gb']} GB. Lists for 10,000 users peak at {whole['recommend']['peak_gb']} GB.",
        "shortlist": f"At {shortlist['items']:,} items, the shortlist finds {shortlist['recall']:.1%} of the priors of an exact search.",
    }
    return markdown(
        ["`python benchmarks/scale.py`", "Finding"], [[f"`{key}`", text] for key, text in rows.items()]
    )


def filled(page: str) -> str:
    def table(match: re.Match) -> str:
        return f"<!-- table: {match[1]} -->\n{globals()[match[1].replace('-', '_')]()}\n<!-- end -->"

    return re.sub(r"<!-- table: (\S+) -->.*?<!-- end -->", table, page, flags=re.S)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text(encoding="utf-8")), encoding="utf-8")
