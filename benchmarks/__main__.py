"""Usage: python -m benchmarks [NAME...]. Without names it runs the cost benchmarks. See docs/performance.md."""

from __future__ import annotations

import importlib
import sys
import warnings

from rich.console import Console
from rich.table import Table

COST = ("cpu", "computes", "client", "building", "local", "workers", "idle", "fleet", "folders", "growth")
OTHERS = (
    *("transfers", "holds", "looks", "scrapes", "exporter", "disk", "latency", "freeze", "profile", "soak"),
    *("advice", "changes", "lines", "relief", "queuing"),
)


def main(names: list[str]) -> None:
    if unknown := set(names) - {*COST, *OTHERS}:
        sys.exit(f"No benchmark is called {', '.join(unknown)}. Choose from: {', '.join(COST + OTHERS)}.")
    warnings.filterwarnings("ignore", "Sending large graph")
    table = Table("Measure", "dask-vitals", "Compared with", "Noise: bare against bare", "Target")
    for name in names or COST:
        print(f"Running {name}...", file=sys.stderr)
        for row in importlib.import_module(f"benchmarks.{name}").run():
            print(f"  {row.measure}:", row.ours, row.other, row.noise and f"noise: {row.noise}", file=sys.stderr)
            table.add_row(row.measure, row.ours, row.other, row.noise, row.target)
    console = Console(markup=False)
    console.width = console.width if console.is_terminal else 200
    console.print(table)


if __name__ == "__main__":
    main(sys.argv[1:])
