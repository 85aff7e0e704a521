"""Checks Delta tables against the `deltalake` package and Polars: peers.py BINARY CHECK, in an empty folder."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl
from deltalake import DeltaTable, Field, Schema, write_deltalake
from deltalake.schema import PrimitiveType

Step = dict[str, Any]
LONG = PrimitiveType("long")
ODD_TEXTS = ["a/b", "50% off", "é 日本", "x=y&z?#", " pad ", "..", "a:b+c", "line\nbreak", "%2F", None]


def step(kind: str, **config: object) -> Step:
    return {"type": kind, "config": config}


def penstock(*arguments: str, status: int = 0) -> str:
    done = subprocess.run([sys.argv[1], *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def run(*steps: Step, status: int = 0) -> str:
    Path("pipeline.yaml").write_text(json.dumps({"pipeline": {"type": "chain", "transforms": steps}}))
    return penstock("run", "pipeline.yaml", status=status)


def write(table: str, rows: list[dict[str, Any]], status: int = 0, **config: object) -> str:
    return run(step("Create", elements=rows), step("WriteToDelta", table=table, **config), status=status)


def read(table: str, **config: object) -> list[dict[str, Any]]:
    lines = run(step("ReadFromDelta", table=table, **config), step("WriteToJson", path="-")).splitlines()
    return sorted(map(json.loads, lines), key=lambda row: int(row["id"]))


def theirs(table: str) -> list[dict[str, Any]]:
    """What Polars reads, which has to be what `deltalake` does."""
    rows = pl.read_delta(table).sort("id").to_dicts()
    assert pl.DataFrame(DeltaTable(table).to_pyarrow_dataset().to_table()).sort("id").to_dicts() == rows
    return rows


def every_type() -> pl.DataFrame:
    row = {
        "id": 1,
        "small": 7,
        "real": 0.1,
        "flag": True,
        "text": "longer than twelve bytes",
        "raw": b"\x00\xff",
        "day": date(2026, 3, 4),
        "at": datetime(2026, 3, 4, 5, 6, 7, 891011, tzinfo=UTC),
        "local": datetime(2026, 3, 4, 5, 6, 7, 891011),
        "price": Decimal("12.50"),
        "tags": ["a", None],
        "place": {"city": "Graz", "zones": [1, 2]},
    }
    rows = pl.DataFrame([row, dict.fromkeys(row) | {"id": 2}])
    return rows.cast({"small": pl.Int16, "real": pl.Float32, "price": pl.Decimal(10, 2)})


def every_type_goes_both_ways() -> None:
    rows = every_type()
    rows.write_delta("source")
    run(step("ReadFromDelta", table="source"), step("WriteToDelta", table="copy"))
    zoned = rows.with_columns(pl.col("local").dt.replace_time_zone("UTC"))
    assert theirs("copy") == zoned.to_dicts()
    assert pl.read_delta("copy").schema == zoned.schema
    # Each column's statistics have to let its own row through.
    for name, value in zoned.drop("tags", "place").row(0, named=True).items():
        found = pl.scan_delta("copy").filter(pl.col(name) == pl.lit(value, zoned.schema[name])).collect()
        assert found["id"].to_list() == [1], name
    run(step("ReadFromDelta", table="copy"), step("WriteToDelta", table="source", key=["id", "local", "text"]))
    assert (DeltaTable("source").version(), theirs("source")) == (1, rows.to_dicts())


def partition_values_go_both_ways() -> None:
    rows = [{"id": number, "part": text} for number, text in enumerate(ODD_TEXTS)]
    pl.DataFrame(rows).write_delta("source", delta_write_options={"partition_by": ["part"]})
    assert read("source") == rows
    write("source", rows, key=["part"])
    assert theirs("source") == rows
    rows += [{"id": 20, "part": "é" * 300}, {"id": 21, "part": ""}]
    write("copy", rows, partition_by=["part"])
    assert read("copy") == rows
    assert theirs("copy") == [*rows[:-1], {"id": 21, "part": None}]
    typed = ["small", "flag", "day", "at", "local", "price"]
    every_type().write_delta("typed", delta_write_options={"partition_by": typed})
    run(step("ReadFromDelta", table="typed"), step("WriteToDelta", table="typed", mode="overwrite"))
    assert pl.read_delta("typed").sort("id").to_dicts() == every_type().to_dicts()


def both_take_turns_at_one_table() -> None:
    pl.DataFrame({"id": [0]}).write_delta("t", delta_write_options={"configuration": {"delta.checkpointInterval": "2"}})
    for number in (1, 2, 3):
        write("t", [{"id": number, "ours": "x"}])
    assert list(Path("t/_delta_log").glob("*2.checkpoint.parquet"))
    Path("t/_delta_log", f"{0:020}.json").unlink()
    write_deltalake("t", pl.DataFrame({"id": [4], "their": [1.5]}), mode="append", schema_mode="merge")
    DeltaTable("t").delete("id = 1")
    DeltaTable("t").create_checkpoint()
    write("t", [{"id": 2, "their": 2}], key=["id"])
    penstock("table", "compact", "t")
    values = [(0, None, None), (2, None, 2.0), (3, "x", None), (4, None, 1.5)]
    assert theirs("t") == read("t") == [dict(zip(("id", "ours", "their"), row, strict=True)) for row in values]
    assert [entry["operation"] for entry in DeltaTable("t").history(3)] == ["OPTIMIZE", "MERGE", "DELETE"]
    penstock("table", "rollback", "t", "--to", "2")
    assert theirs("t") == [{"id": 0, "ours": None}, {"id": 1, "ours": "x"}, {"id": 2, "ours": "x"}]
    DeltaTable("t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert "version 7 is gone" in penstock("table", "rollback", "t", "--to", "7", status=1)


def rules_that_are_not_honoured_are_refused() -> None:
    def table(name: str, field: Field | None = None, **settings: str) -> DeltaTable:
        fields = [Field("id", LONG), *([field] if field else [])]
        return DeltaTable.create(name, Schema(fields), configuration={f"delta.{k}": v for k, v in settings.items()})

    table("checked").alter.add_constraint({"positive": "id > 0"})
    table("generated", Field("twice", LONG, metadata={"delta.generationExpression": "id * 2"}))
    table("fed", enableChangeDataFeed="true")
    table("required", Field("name", PrimitiveType("string"), nullable=False))
    table("growing", appendOnly="true")
    for name, words in {
        "checked": "check constraints (`positive`)",
        "generated": "generated columns (`twice`)",
        "fed": "change data feed",
        "required": "`name` is NOT NULL",
        "growing": "append-only",
    }.items():
        assert words in write(name, [{"id": 1}], status=2, key=["id"])
        assert read(name) == []
    assert "NOT NULL" in write("required", [{"id": 1, "name": "a"}, {"id": 2, "name": None}], status=1)
    write("growing", [{"id": 1}])
    table("vectored", enableDeletionVectors="true")
    write("vectored", [{"id": 1}], key=["id"])
    assert read("growing") == read("vectored") == pl.read_delta("vectored").to_dicts() == [{"id": 1}]


if __name__ == "__main__":
    globals()[sys.argv[2]]()
