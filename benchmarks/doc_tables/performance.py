from doc_tables.cells import markdown, read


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
        f"\n\nThe whole of `asrep train beauty`, with validation and refit, takes "
        f"{whole['seconds']:.0f} s and "
        f"{whole['peak_gb']} GB.\n"
        f"That is {whole['softmax_epochs_of_rectools']} of RecTools' full-softmax epochs."
    )


def _findings(command: str, rows: dict[str, list[str]]) -> str:
    return markdown([f"`{command}`", "Finding"], [[f"`{key}`", " ".join(text)] for key, text in rows.items()])


def production() -> str:
    read_, served, swaps, kills, updating = map(read, ["reading", "serving", "swaps", "kills", "updating"])
    reader, server, openapi = read_["asrep"], served["asrep"], read("openapi")
    rows = {
        "reading.py": [
            f"10 million rows are read in {reader['seconds']} s and {reader['peak_gb']} GB,",
            f"{read_['ratio']} times the time of a bare DuckDB read and sort.",
        ],
        "serving.py MODEL": [
            f"The default model on Beauty answers {server['per_second']:,.0f} requests a second",
            f"on one core at 32 connections (p50 {server['p50_ms']} ms, p99 {server['p99_ms']} ms),",
            f"{served['share']:.0%} of what an empty FastAPI route does.",
        ],
        "swaps.py MODEL": [
            f"Of {swaps['requests']:,} requests across {swaps['swaps']} model swaps, one of them damaged,",
            f"{swaps['failed']} failed. The server held {', '.join(map(str, swaps['resident_mb']))} MB.",
        ],
        "openapi.py": [f"Of {openapi['requests']:,} requests from schemathesis, {openapi['5xx']} got a 5xx."],
        "kills.py": [
            f"`{command}`, killed {row['kills']} times ({row['mid_save']} while saving), left "
            f"{row['broken']} folders that did not open as the old or the new model."
            for command, row in kills.items()
        ],
        "updating.py": [
            f"A week of MovieTweetings is taken in {updating['times_faster']} times faster than by training",
            "afresh. On the next week, four weeks pooled, NDCG@10 is",
            f"{updating['update']['ndcg@10']:.4f} against {updating['afresh']['ndcg@10']:.4f}",
            f"({updating['ndcg_change']:+.1%}).",
        ],
    }
    return _findings("python benchmarks/", rows)


def scale() -> str:
    def growth(name: str) -> list[str]:
        found = read(f"scale-{name}")
        runs = [
            f"An epoch of {run['events'] / 1e6:g} million events over {run['items']:,} items takes "
            f"{run['epoch_seconds']:g} s and {run['peak_gb']} GB."
            for run in found["runs"]
        ]
        time, memory = found["ratios"].values()
        return [*runs, f"That is {time} times the time and {memory} times the memory."]

    whole, shortlist = read("scale-whole"), read("scale-shortlist")
    rows = {
        "events": growth("events"),
        "catalogue": growth("catalogue"),
        "whole": [
            f"10 million events, {whole['users']:,} users and {whole['items']:,} items: `train` with one",
            f"epoch of each stage, validation, refit and saving peaks at {whole['train']['peak_gb']} GB.",
            f"Loading and lists for 10,000 users take {whole['recommend']['seconds']:.0f} s",
            f"and {whole['recommend']['peak_gb']} GB.",
        ],
        "shortlist": [
            f"At {shortlist['items']:,} items, the shortlist finds {shortlist['recall']:.1%} of the priors",
            "that an exact search does.",
        ],
    }
    return _findings("python benchmarks/scale.py", rows)
