"""The Nexmark queries of `examples/nexmark` as streams over JSON files, beside Flink on the same files."""

import json
import re
import statistics
from pathlib import Path

from . import inputs
from .engines import Engines
from .processes import BENCH, measure, output_of

QUERIES = BENCH.parent / "examples/nexmark"
TABLES = ("person", "auction", "bid")
# A tenth of the usual rows, since an event is some ten times as long as one.
ROWS_AN_EVENT = 10
# Flink has no `OVER` on rows that retract, and the others spell processing time and side inputs in Penstock's way.
NOT_ON_FLINK = {6, 12, 13}


def nexmark(engines: Engines, rows: int, scratch: Path) -> str:
    def nexmark_events(folder: Path, events: int) -> None:
        measure(engines.penstock("nexmark-events", {"events": str(events), "output": str(folder)}, False), scratch)

    events = max(rows // ROWS_AN_EVENT, 1000)
    folder = inputs.folder_of(nexmark_events, events, scratch.parent)
    lines, ratios = [], []
    for number in range(23):
        file = QUERIES / f"q{number}.sql"
        query = file.read_text()
        tables = " ".join(table for table in TABLES if re.search(rf"(FROM|JOIN|TABLE) {table}\b", query))
        variables = {"input": str(folder), "tables": tables, "query": json.dumps(query)}
        own = measure(engines.penstock("nexmark", variables, True), scratch).seconds
        lines.append(f"  q{number:<3} {own:7.3f} s")
        if engines.flink and number not in NOT_ON_FLINK:
            other = float(output_of([engines.flink, BENCH / "peers/nexmark_flink.py", file, folder], scratch))
            ratios.append(other / own)
            lines[-1] += f"   Flink {other:7.3f} s   {other / own:6.2f}x"
    mean = f": {statistics.geometric_mean(ratios):.1f}x Flink by geometric mean" if ratios else ""
    return "\n".join([f"{events:,} events{mean}", *lines])
