from doc_tables.cells import LOGS, markdown, read, recorded


def changed_exports() -> str:
    rows = []
    for log, counts in read("changed-exports").items():
        cells = [f"{counts['sound refused']} of {3 * counts['days']:,}"]
        for kind in "changed", "changed, under 10 users":
            tried = counts.get(kind, 0)
            cells.append(f"{counts.get(f'{kind}: taken', 0):,} of {tried:,}" if tried else "")
        rows.append([LOGS.get(log, log.title()), *cells])
    return markdown(
        ["Log", "Sound exports refused", "Changed ones taken", "With under 10 users in the overlap"], rows
    )


def drift() -> str:
    def change(gain: dict) -> str:
        return "{mean:+.1%} ({low:+.1%} to {high:+.1%})".format(**gain)

    rows = [
        [
            LOGS[log],
            f"{each['cases']:,}",
            f"{each['afresh']:.4f}",
            change(each["updated"]),
            change(each["continued"]),
        ]
        for log, each in recorded("drift").items()
    ]
    return markdown(["Log", "Baskets", "Fresh `train`", "`update`", "Had it kept its choices"], rows)
