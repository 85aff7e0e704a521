"""Each kind of step by itself, through each interface that has it, at three sizes."""

import json
import os
import shutil
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import inputs
from .engines import Engines
from .processes import BENCH, BenchError, Command, Cost, measure, quoted, sql

FEWEST_ROWS = 10
PEER = "DuckDB"
ROW = "  {:<26} {:<7} {:>8} {:>8} {:>8} {:>9} {:>8}".format
SOURCES = {
    "Csv": (inputs.requests_csv, "csv"),
    "Json": (inputs.requests_json, "json"),
    "Parquet": (inputs.requests_parquet, "parquet"),
    "Text": (inputs.requests_csv, "csv"),
    "JsonText": (inputs.requests_json, "json"),
}


@dataclass(frozen=True)
class Step:
    """An entry of steps.toml, which explains the fields."""

    yaml: Sequence[str] | None = None
    sql: str | None = None
    rust: str | None = None
    source: str = "Csv"
    sink: str = "Csv"
    output: str | None = None


def _pipeline(source: str, files: Path, transforms: Sequence[str], sink: str, output: Path, tag: str | None) -> str:
    read = json.dumps({"type": f"ReadFrom{source.replace('JsonText', 'Text')}", "config": {"path": str(files)}})
    steps = [read, *transforms, json.dumps({"type": f"WriteTo{sink}", "config": {"path": str(output / "rows")}})]
    feeds = ["", *(f"input: s{number}, " for number in range(len(steps) - 1))]
    feeds[-1] = feeds[-1].replace(",", f".{tag},") if tag else feeds[-1]
    named = (f"{{name: s{number}, {feeds[number]}{step[1:]}" for number, step in enumerate(steps))
    return f"pipeline:\n  transforms: [{', '.join(named)}]\n"


def _files(step: Step, engines: Engines, rows: int, scratch: Path) -> Path:
    if step.source != "Avro":
        maker, extension = SOURCES[step.source]
        return inputs.folder_of(maker, rows, scratch.parent) / f"*.{extension}"

    def requests_avro(folder: Path, rows: int) -> None:
        """No peer here writes Avro."""
        file = scratch / "avro.yaml"
        file.write_text(_pipeline("Csv", _files(Step(), engines, rows, scratch), [], "Avro", folder, None))
        measure([engines.binary, "run", file], scratch)

    return inputs.folder_of(requests_avro, rows, scratch.parent) / "rows*"


def _commands(step: Step, engines: Engines, files: Path, scratch: Path) -> dict[str, Command]:
    """Each writes into the folder that is named for it."""
    commands: dict[str, Command] = {}
    if step.yaml is not None:
        file = scratch / "step.yaml"
        file.write_text(_pipeline(step.source, files, step.yaml, step.sink, scratch / "YAML", step.output))
        commands["YAML"] = [engines.binary, "run", file]
    query = step.sql and step.sql.replace("FROM requests", f"FROM {quoted(files)}")
    if query and step.sink != "Parquet":
        commands["SQL"] = [engines.binary, "sql", query, "--format", step.sink.lower()]
    if step.rust:
        parameters = {"job": step.rust, "input": files, "output": scratch / "Rust/rows"}
        words = (word for name, value in parameters.items() for word in ("-p", f"{name}={value}"))
        commands["Rust"] = [engines.binary.parent / "examples/steps", *words]
    if query:
        copy = f"SET TimeZone = 'UTC'; COPY ({query}) TO {quoted(scratch / PEER / 'rows')} (FORMAT {step.sink})"
        commands[PEER] = [sys.executable, "-c", "import duckdb, sys; duckdb.execute(sys.argv[1])", copy]
    return commands


def _cache(files: Path) -> None:
    """Otherwise whichever runs first might wait for the disk."""
    for file in files.parent.glob(files.name):
        with file.open("rb") as source, Path(os.devnull).open("wb") as nowhere:
            shutil.copyfileobj(source, nowhere)


def _run(interface: str, command: Command, scratch: Path) -> Cost:
    for folder in (interface, "out"):
        shutil.rmtree(scratch / folder, ignore_errors=True)
    (scratch / interface).mkdir()
    os.sync()
    with (scratch / ("SQL/rows" if interface == "SQL" else "printed")).open("wb") as printed:
        return measure(command, scratch, printed)


def _agrees(interface: str, sink: str, scratch: Path) -> bool:
    ours, theirs = (f"FROM read_{sink.lower()}({quoted(scratch / name / 'rows*')})" for name in (interface, PEER))
    sizes = f"(SELECT count(*) {ours}) = (SELECT count(*) {theirs}) AND EXISTS ({theirs})"
    return sql(f"SELECT {sizes} AND NOT EXISTS ({ours} EXCEPT ALL {theirs})") == "True"


def _time(name: str, step: Step, engines: Engines, rows: int, scratch: Path) -> list[str]:
    costs: dict[str, list[Cost]] = {}
    middle = max(rows // 100, FEWEST_ROWS)
    for size in (FEWEST_ROWS, middle, rows):
        files = _files(step, engines, size, scratch)
        _cache(files)
        commands = _commands(step, engines, files, scratch)
        for interface, command in commands.items():
            costs.setdefault(interface, []).append(_run(interface, command, scratch))
        for interface in commands.keys() - {PEER} if size == middle and PEER in commands else ():
            if not _agrees(interface, step.sink, scratch):
                raise BenchError(f"`{name}` through {interface} does not give DuckDB's rows")
    lines = []
    for interface, own in costs.items():
        is_raced = PEER in costs and interface != PEER
        ratio = f"{costs[PEER][-1].seconds / own[-1].seconds:.2f}x" if is_raced else ""
        lines.append(ROW(name, interface, *(f"{cost.seconds:.3f}" for cost in own), f"{own[-1].peak_mib:.0f}", ratio))
        name = ""
    return lines


def steps(engines: Engines, rows: int, scratch: Path) -> str:
    """Runs each once. At the middle size, the rows of each interface have to be DuckDB's."""
    lines = ["", ROW("step", "through", FEWEST_ROWS, rows // 100, rows, "peak MiB", "speed-up")]
    for name, entry in tomllib.loads((BENCH / "steps.toml").read_text()).items():
        lines += _time(name, Step(**entry), engines, rows, scratch)
    return "\n".join(lines)
