from doc_tables.cells import LOGS, markdown, read


def similar() -> str:
    kinds = {"ta-feng": "subclass", "movietweetings": "set of genres"}
    rows = [
        [
            f"{LOGS[log]}, same {kind}",
            f"{found['given']:,}",
            among.capitalize(),
            *(f"{found[method][among]:.1%}" for method in ("cosine", "similar")),
        ]
        for log, kind in kinds.items()
        for found in [read("similar")[log]]
        for among in ("among all", "among common")
    ]
    return markdown(["Log", "Given items", "Listed", "Cosine of shared users", "`similar`"], rows)


def titles() -> str:
    rows = [
        [name.capitalize(), f"{cost['cpu seconds']:.1f} s", f"{cost['megabytes']:.1f} MB"]
        for name, cost in read("titles-retail").items()
    ]
    return markdown(["Online Retail, `effort=low`", "Processor time of `train`", "Model folder"], rows)
