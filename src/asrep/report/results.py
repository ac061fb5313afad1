"""The results of experiments and shelves, for the terminal and as a page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from asrep.live.advice import money, percent, span
from asrep.live.sequential import Interval
from asrep.report.tables import Cell, Table, print_table, terminal

Results = Mapping[str, Any]  # as `results_of` gives them

_NOTHING = "This journal has no experiment. Declare one in the file of `asrep serve --shelves`."


def _arms(result: Results, id_: str = "") -> Table:
    def lift(arm: Results, metric: str) -> Cell:
        if "lift" not in arm:
            return Cell("control", tone="muted")
        estimate, low, high = interval = Interval(**arm["lift"][metric])
        decides = metric == result["metric"] and result["sample_ratio_ok"]
        tone = "good" if (low or 0) > 0 else "bad" if (high or 0) < 0 else ""
        return Cell("unknown" if estimate is None else percent(estimate), span(interval), tone * decides)

    rows = [
        (
            name + " (external)" * arm["external"],
            [
                Cell(f"{arm['people']:,}"),
                Cell(f"{arm['conversion']:.1%}"),
                Cell(money(arm["revenue"])),
                lift(arm, "conversion"),
                lift(arm, "revenue"),
            ],
        )
        for name, arm in result["arms"].items()
    ]
    columns = "Arm", "People", "Conversion", "Revenue per person", "Lift in conversion", "Lift in revenue"
    return Table(id_, "Arms", columns, rows)


def _shelves(shelves: Sequence[Results]) -> Table:
    rows = [
        (
            each["shelf"] + f" ({each['experiment']}: {each['arm']})" * bool(each["experiment"]),
            [
                Cell(f"{each['lists']:,}"),
                *(Cell(f"{each[count]:,}") for count in ("clicks", "orders")),
                Cell(money(each["revenue"])),
                Cell(
                    f"{each['items']:,}", "" if each["coverage"] is None else f"{each['coverage']:.0%} of all"
                ),
            ],
        )
        for each in shelves
        if each["items"] or not each["experiment"]  # an external arm's lists are the shop's own
    ]
    columns = (
        "Shelf",
        "Lists shown",
        "Clicks",
        "Orders that followed",
        "Their listed items' value",
        "Items shown",
    )
    return Table("shelves", "What followed the lists", columns, rows)


def print_results(results: Results, *, notes: bool = True) -> None:
    console = terminal()
    if not results["experiments"]:
        console.print(_NOTHING)
    for name, result in results["experiments"].items():
        console.print(f"\nExperiment {name}: {result['summary'][0]}", style="bold")
        console.print("\n".join(result["summary"][1:]))
        print_table(_arms(result))
        if notes:
            console.print("\n" + "\n".join(result["notes"]))
    if (shelves := _shelves(results["shelves"])).rows:
        print_table(shelves)
        console.print("\n" + results["shelves_note"])


def write_report(results: Results, path: Path, warning: str = "") -> None:
    """`warning` stands above all else."""
    from asrep.report.charts import over_time  # a serving install, which has no Matplotlib, can still print
    from asrep.report.page import write_page

    experiments = []
    for place, (name, result) in enumerate(results["experiments"].items()):
        chart = (
            over_time(**result["series"], label=f"Lift in {result['metric']}")
            if result["series"]["dates"]
            else ""
        )
        experiments.append({**result, "name": name, "table": _arms(result, f"arms-{place}"), "chart": chart})
    shelves, note = _shelves(results["shelves"]), results["shelves_note"]
    write_page(
        path,
        "results.html",
        experiments=experiments,
        shelves=shelves,
        note=note,
        nothing=_NOTHING,
        warning=warning,
    )
