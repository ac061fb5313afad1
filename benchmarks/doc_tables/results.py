from recording import RESULTS

from asrep.experiments.paper.published import METRICS, TABLE
from doc_tables.cells import LOGS, gain, markdown, read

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
