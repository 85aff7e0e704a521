"""Runs one workload on Penstock and on its peers, in turn, and compares their rows."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import inputs
from .engines import Engines
from .processes import BenchError, Command, Cost, measure, quoted, sql
from .workloads import Workload

REFERENCE = "duckdb"
# Engines add floats in different orders, and some divide by multiplying.
FLOAT_DECIMALS = 9


@dataclass(frozen=True)
class Entrant:
    name: str
    command: Command
    output: Path
    retracts: bool = False


@dataclass(frozen=True)
class Result:
    engine: str
    cost: Cost
    # How many rows it has that the reference lacks, or lacks that the reference has.
    differences: int


def race(workload: Workload, engines: Engines, rows: int, runs: int, data: Path, scratch: Path) -> list[Result]:
    """Each entrant's best run, Penstock's first. They take turns, so that a busy spell hurts them alike."""
    source = inputs.folder_of(workload.source, workload.rows or rows, data)
    entrants = list(_entrants(workload, engines, source, scratch))
    rounds = [[_run(entrant, scratch) for entrant in entrants] for _ in range(runs)]

    reference = next(_peers((REFERENCE,), workload, engines, source, scratch))
    if reference not in entrants:
        _run(reference, scratch)
    expected = _rows(workload, reference)
    if sql(f"SELECT count(*) FROM ({expected})") == "0":
        raise BenchError("the reference has no rows, so agreeing with it would show nothing")
    return [
        Result(
            entrant.name, min(costs), 0 if entrant == reference else _differences(_rows(workload, entrant), expected)
        )
        for entrant, costs in zip(entrants, zip(*rounds, strict=True), strict=True)
    ]


def _entrants(workload: Workload, engines: Engines, source: Path, scratch: Path) -> Iterator[Entrant]:
    for name, own in (("penstock", workload), ("baseline", workload.baseline)):
        if own:
            variables = {"input": str(source), "output": str(scratch / name), **own.variables}
            command = [*engines.penstock(own.pipeline, variables, own.streaming), *own.flags]
            yield Entrant(name, command, scratch / name, own.retracts)
    yield from _peers(workload.peers, workload, engines, source, scratch)


def _peers(
    names: tuple[str, ...], workload: Workload, engines: Engines, source: Path, scratch: Path
) -> Iterator[Entrant]:
    for name in names:
        if command := engines.peer(name, workload.job, source, scratch / name):
            yield Entrant(name, command, scratch / name)


def _run(entrant: Entrant, scratch: Path) -> Cost:
    shutil.rmtree(entrant.output, ignore_errors=True)
    entrant.output.mkdir()
    # The peers leave their output for the system to write, which would slow whoever runs next.
    os.sync()
    return measure(entrant.command, scratch)


def _rows(workload: Workload, entrant: Entrant) -> str:
    """SQL for an entrant's rows in a common form, each with a weight: 1, or -1 for a retraction."""
    # Some writers put a table's files in folders.
    files = quoted(entrant.output / ("**/*.parquet" if workload.job.endswith("_to_table") else "*"))
    header = f"header = false, names = {list(workload.columns)}" if entrant.name == "flink" else "header = true"
    table = (
        f"read_parquet({files})" if workload.parquet else f"read_csv({files}, {header}, all_varchar = true, sep = ',')"
    )
    values = (
        f'round("{name}"::DOUBLE, {FLOAT_DECIMALS}) AS "{name}"'
        if kind == "DOUBLE"
        else f'"{name}"::{kind} AS "{name}"'
        for name, kind in workload.columns.items()
    )
    weight = "if(retraction::BOOLEAN, -1, 1)" if entrant.retracts else "1"
    return f"SELECT {', '.join(values)}, {weight} AS weight FROM {table}"


def _differences(rows: str, expected: str) -> int:
    both = f"{rows} UNION ALL SELECT * REPLACE (-weight AS weight) FROM ({expected})"
    balances = f"SELECT * EXCLUDE (weight), sum(weight) AS balance FROM ({both}) GROUP BY ALL"
    return int(sql(f"SELECT coalesce(sum(abs(balance)), 0) FROM ({balances})"))
