"""The timed workloads. To add one, write its pipeline and its job for each peer, and list it in `WORKLOADS`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from . import inputs
from .engines import RUST_EXAMPLE


@dataclass(frozen=True)
class Workload:
    """One job, and who runs it."""

    # Its name in the peers' scripts. DuckDB's rows for it are the reference.
    job: str
    # Its file in `pipelines/`, which is given `input`, `output` and `variables`.
    pipeline: str
    source: inputs.Maker
    # The columns of its result and their SQL types, in the order that Flink, which has no headers, writes them.
    columns: Mapping[str, str]
    variables: Mapping[str, str] = field(default_factory=dict)
    peers: tuple[str, ...] = ("duckdb", "polars")
    # The size of its input, if `--rows` does not set it.
    rows: int | None = None
    parquet: bool = False
    streaming: bool = False
    # Its result is a changelog, which has to net out to the reference.
    retracts: bool = False
    # More of Penstock's flags.
    flags: tuple[str, ...] = ()
    # Another of Penstock's workloads, to run as if it were a peer.
    baseline: "Workload | None" = None


def _windowed(job: str, reader: str, key: str, windowing: str) -> Workload:
    source = {"ReadFromCsv": inputs.requests_csv, "ReadFromJson": inputs.requests_json}[reader]
    columns = {key: "VARCHAR", "opened": "TIMESTAMP", "requests": "BIGINT", "sent": "BIGINT"}
    return Workload(job, "windows", source, columns, {"reader": reader, "key": key, "windowing": f"{{{windowing}}}"})


def _streamed(batch: Workload) -> Workload:
    return replace(batch, streaming=True, peers=("flink",))


def _sessions(options: str = "") -> Workload:
    return _windowed("sessions", "ReadFromCsv", "visitor", f"type: sessions, gap: 30m{options}")


def _with_flags(plain: Workload, *flags: str) -> Workload:
    return replace(plain, flags=flags, peers=(), baseline=plain)


def _retracting(early: str) -> Workload:
    sessions = _sessions(f", accumulation: retracting, trigger: {{watermark: {{early: {early}}}}}")
    return replace(_streamed(sessions), peers=(), retracts=True, baseline=_streamed(_sessions()))


def _in_python(generic: Workload) -> Workload:
    return replace(generic, pipeline=f"{generic.pipeline}-python", peers=(), baseline=generic)


def _in_rust(generic: Workload) -> Workload:
    return replace(generic, pipeline=RUST_EXAMPLE, variables={"job": generic.job}, peers=(), baseline=generic)


def _calling(language: str, function: str) -> Workload:
    return replace(
        ETL, pipeline="etl-callable", variables={"language": language, "callable": function}, peers=(), baseline=ETL
    )


def _beside_beam(generic: Workload) -> Workload:
    return replace(_in_python(generic), peers=("beam",), baseline=None, rows=BEAM_ROWS)


# Beam's local runner is too slow for the usual size.
BEAM_ROWS = 200_000
ETL_COLUMNS = {"seen": "TIMESTAMP", "visitor": "BIGINT", "page": "VARCHAR", "took_s": "DOUBLE", "sent": "BIGINT"}
PAGE_COLUMNS = {"page": "VARCHAR", "requests": "BIGINT", "sent": "BIGINT"}
FLIGHTS_COLUMNS = {"origin": "VARCHAR", "year": "BIGINT", "month": "BIGINT", "day": "BIGINT", "delay": "DOUBLE"}
# All that a reader would otherwise work out, and go on checking.
DECLARED = (
    'delimiter: ",", header: 0, encoding: utf-8, schema: {type: object, properties: {seen: {type: string}, '
    "visitor: {type: integer}, page: {type: string}, status: {type: integer}, took_ms: {type: number}, "
    "sent: {type: integer}}}"
)
ETL = Workload("etl", "etl", inputs.requests_csv, ETL_COLUMNS, parquet=True)
WORDCOUNT = Workload("wordcount", "wordcount", inputs.words, {"word": "VARCHAR", "uses": "BIGINT"})
FIXED = _windowed("fixed", "ReadFromJson", "page", "type: fixed, size: 1m")
SLIDING = _windowed("sliding", "ReadFromCsv", "page", "type: sliding, size: 1h, period: 1m")
SORT = Workload("sort", "sort", inputs.requests_csv, {"sent": "BIGINT", "visitor": "BIGINT", "page": "VARCHAR"})
BORN_COLUMNS = {"born": "BIGINT", "requests": "BIGINT", "sent": "BIGINT", "token": "VARCHAR"}
LARGE_JOIN = Workload("large_join", "large-join", inputs.even_visits, BORN_COLUMNS)

WORKLOADS = {
    "etl": ETL,
    "wordcount": WORDCOUNT,
    "join": Workload("join", "join", inputs.visits, {"page": "VARCHAR", "born": "BIGINT", "requests": "BIGINT"}),
    "fixed": FIXED,
    "sliding": SLIDING,
    "sessions": _sessions(),
    "fixed-stream": _streamed(FIXED),
    "sliding-stream": _streamed(SLIDING),
    "sessions-stream": _streamed(_sessions()),
    "sessions-early": _retracting("{period: 100ms}"),
    "sessions-eager": _retracting("{count: 1}"),
    "sessions-checkpoint": _with_flags(
        _streamed(_sessions()), "--checkpoint", "state", "--checkpoint-interval", "1s", "--fresh"
    ),
    "sessions-spill": _with_flags(_sessions(), "--memory", "256MiB"),
    "delta-write": replace(ETL, job="etl_to_table", pipeline="delta-write", peers=("polars",)),
    "delta-read": Workload("table_totals", "delta-read", inputs.requests_table, PAGE_COLUMNS, peers=("polars",)),
    "etl-inferred": replace(ETL, peers=(), baseline=replace(ETL, variables={"layout": DECLARED})),
    "etl-python": _in_python(ETL),
    "wordcount-python": _in_python(WORDCOUNT),
    # Pages are in lower case, so this is `upper`, in a form that is not vectorised.
    "python-callable": _calling("python", "lambda row: row.page.swapcase()"),
    "js-callable": _calling("javascript", "row => row.page.toUpperCase()"),
    "etl-rust": _in_rust(ETL),
    "wordcount-rust": _in_rust(WORDCOUNT),
    "etl-beam": _beside_beam(ETL),
    "wordcount-beam": _beside_beam(WORDCOUNT),
    "sort": SORT,
    "sort-spill": _with_flags(SORT, "--memory", "64MiB"),
    "large-join": LARGE_JOIN,
    "hot-join": replace(LARGE_JOIN, source=inputs.hot_visits),
    "join-spill": _with_flags(LARGE_JOIN, "--memory", "64MiB"),
    "startup": replace(ETL, rows=10),
    "flights": Workload("flights", "flights", inputs.flights, FLIGHTS_COLUMNS, peers=("duckdb",), rows=336_776),
}
