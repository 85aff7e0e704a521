"""Many shapes of input, to find what is slow where the other workloads do not look."""

from pathlib import Path

from . import inputs
from .engines import Engines
from .processes import BenchError, quoted, sql
from .tpch import race_query

SMALL_FILES = 10_000


def shapes(folder: Path, rows: int) -> None:
    """Inputs with wide rows have fewer of them, so that all have about as many bytes."""

    def write(name: str, columns: str, count: int, options: str = "") -> None:
        sql(f"COPY (SELECT {columns} FROM range({max(count, 10)}) AS numbers(n)) TO {quoted(folder / name)} {options}")

    plain = "n AS id, hash(n) % 1000 AS k, hash(n + 1) % 50000 AS v, md5(n::VARCHAR) AS token"
    write("columns.csv", ", ".join(f"hash(n + {column}) % 10000 AS c{column}" for column in range(200)), rows // 20)
    write("quoted.csv", """n AS id, repeat('said "so", then ' || n, 40) || chr(10) || 'end' AS note""", rows // 20)
    nested = "n AS id, {'city': 'c' || n % 500, 'at': {'x': n % 97, 'y': n / 7}} AS place, [n % 5, n % 11, 3] AS tags"
    write("nested.json", nested, rows // 2)
    write("packed.csv.gz", plain, rows // 4)
    write("plain.parquet", plain, rows)
    write("reversed.csv", f"TIMESTAMP '2026-03-02' + to_seconds(({rows} - n) // 100) AS ts, n % 1000 AS k", rows)
    (folder / "small").mkdir()
    for number in range(min(SMALL_FILES, max(rows // 10, 1))):
        lines = (f"{number},{row % 7}\n" for row in range(max(rows // 10 // SMALL_FILES, 10)))
        (folder / f"small/{number}.csv").write_text("id,k\n" + "".join(lines))


def _total(query: str) -> str:
    return f"SELECT count(*), sum(x) FROM ({query})"


QUERIES = {
    "200 columns, two read": "SELECT sum(c3), max(c177) FROM {columns}",
    "200 columns, all read": "SELECT " + ", ".join(f"max(c{column})" for column in range(200)) + " FROM {columns}",
    "long quoted text": "SELECT count(*), sum(length(note)) FROM {quoted}",
    "nested JSON": _total("SELECT sum(t.place.at.x + t.tags[2]) AS x FROM {nested} t GROUP BY t.place.city"),
    "10,000 small files": "SELECT count(*), sum(k) FROM {small}",
    "one gzip file": "SELECT sum(v), max(token) FROM {packed}",
    "all keys distinct": _total("SELECT sum(v) AS x FROM {plain} GROUP BY token"),
    "one hot key": _total("SELECT sum(v) AS x FROM {plain} GROUP BY CASE WHEN k < 900 THEN -1 ELSE id END"),
    "two keys": _total("SELECT count(*) AS x FROM {requests} GROUP BY page, status"),
    "reverse order": _total("SELECT count(*) AS x FROM {reversed} GROUP BY k, date_trunc('minute', ts)"),
    "distinct counts": _total("SELECT count(DISTINCT v) AS x FROM {plain} GROUP BY k"),
    "median and deviation": _total("SELECT round(median(v + 0.0) + stddev(v)) AS x FROM {plain} GROUP BY k"),
    "lists": _total("SELECT array_length(array_agg(v), 1) AS x FROM {plain} GROUP BY k"),
    "greatest text": _total("SELECT length(max(token)) AS x FROM {plain} GROUP BY v"),
    "top ten": "SELECT id FROM {plain} ORDER BY v DESC, id LIMIT 10",
    "first of each key": _total(
        "SELECT id AS x FROM {plain} QUALIFY row_number() OVER (PARTITION BY k ORDER BY v, id) = 1"
    ),
    "running sums": _total("SELECT sum(v) OVER (PARTITION BY k ORDER BY id) % 7 AS x FROM {plain}"),
    "self join on text": "SELECT count(*) FROM {plain} a JOIN {plain} b USING (token) WHERE b.k < 100",
    "text functions": "SELECT sum(length(replace(substr(token, 3, 20), 'a', 'bc') || 'x')) FROM {plain}",
    "regular expression": "SELECT count(*) FROM {plain} WHERE regexp_replace(token, '[0-9]+', '') LIKE 'a%'",
    "one range of a file": "SELECT count(*), sum(v), max(token) FROM {plain} WHERE id BETWEEN 5000 AND 50000",
    "flights by route": _total("SELECT count(DISTINCT tailnum) AS x FROM {flights} GROUP BY origin, dest, carrier"),
    "flights by airport": _total("SELECT max(delay) + count(*) AS x FROM {airports} GROUP BY origin, month(date)"),
}


def wide(engines: Engines, rows: int, scratch: Path) -> str:
    """Each query beside DuckDB, whose rows it has to give."""
    folder = inputs.folder_of(shapes, rows, scratch.parent)
    tables = {path.name.split(".")[0]: quoted(path / "*.csv" if path.is_dir() else path) for path in folder.iterdir()}
    tables["requests"] = quoted(inputs.folder_of(inputs.requests_csv, rows, scratch.parent) / "*.csv")
    tables["flights"] = quoted(inputs.folder_of(inputs.flights, 0, scratch.parent) / "flights.csv")
    tables["airports"] = quoted(inputs.folder_of(inputs.more_flights, 0, scratch.parent) / "flights.parquet")
    lines = [""]
    for name, query in QUERIES.items():
        own, other, agree = race_query(engines, query.format_map(tables), scratch, runs=2)
        if not agree:
            raise BenchError(f"`{name}` does not give DuckDB's rows")
        lines.append(f"  {name:<24} {own:7.3f} s   DuckDB {other:7.3f} s   {other / own:5.2f}x")
    return "\n".join(lines)
