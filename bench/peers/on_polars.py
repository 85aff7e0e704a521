"""Runs one job on Polars: on_polars.py JOB INPUT OUTPUT."""

import sys
from datetime import timedelta

import polars as pl

TYPES = pl.Schema(
    {
        "seen": pl.String,
        "visitor": pl.Int64,
        "page": pl.String,
        "status": pl.Int64,
        "took_ms": pl.Float64,
        "sent": pl.Int64,
    }
)
# Parsing by a stated format is faster than having the reader do it.
SEEN = pl.col("seen").str.strptime(pl.Datetime("ms"), "%Y-%m-%dT%H:%M:%S%.3fZ", cache=False)
TOTALS = {"requests": pl.len().cast(pl.Int64), "sent": pl.sum("sent")}
MINUTE = timedelta(minutes=1)


def requests(files: str) -> pl.LazyFrame:
    return pl.scan_csv(files, schema=TYPES).with_columns(SEEN)


def by_minute(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.group_by("page", opened=pl.col("seen").dt.truncate(MINUTE)).agg(**TOTALS)


def etl(files: str) -> pl.LazyFrame:
    kept = requests(files).filter(pl.col("status") != 500)
    return kept.select("seen", "visitor", "sent", pl.col("page").str.to_uppercase(), took_s=pl.col("took_ms") / 1000)


def wordcount(files: str) -> pl.LazyFrame:
    lines = pl.scan_csv(files, schema={"line": pl.String}, has_header=False, quote_char=None)
    return lines.select(word=pl.col("line").str.split(" ")).explode("word").group_by("word").agg(uses=pl.len())


def fixed(files: str) -> pl.LazyFrame:
    needed = {name: TYPES[name] for name in ("seen", "page", "sent")}
    return by_minute(pl.scan_ndjson(files, schema=needed).with_columns(SEEN))


def sliding(files: str) -> pl.LazyFrame:
    """A running sum of the minutes that enter and leave the window, which is faster than sixty copies of each."""
    minutes = by_minute(requests(files)).collect(engine="streaming").lazy()
    opened, totals = pl.col("opened"), pl.col("requests", "sent")
    changes = pl.concat([minutes.with_columns(opened - 59 * MINUTE), minutes.with_columns(opened + MINUTE, -totals)])
    # Each page's changes add up to nothing, so one sum serves them all.
    levels = changes.group_by("page", "opened").agg(totals.sum()).sort("page", "opened")
    levels = levels.with_columns(totals.cum_sum(), until=opened.shift(-1)).filter(pl.col("requests") > 0)
    starts = pl.datetime_ranges(opened, "until", MINUTE, closed="left")
    return levels.select("page", totals, opened=starts).explode("opened")


def sessions(files: str) -> pl.LazyFrame:
    seen, visitor = pl.col("seen"), pl.col("visitor")
    continues = ((visitor == visitor.shift()) & (seen < seen.shift() + 30 * MINUTE)).fill_null(False)
    visits = requests(files).select(visitor, seen, "sent").sort(visitor, seen)
    numbered = visits.with_columns(session=(~continues).cum_sum().set_sorted())
    return numbered.group_by("session").agg(visitor.first(), opened=seen.first(), **TOTALS).drop("session")


def table_totals(files: str) -> pl.LazyFrame:
    return pl.scan_delta(files.removesuffix("/*")).group_by("page").agg(**TOTALS)


def sort(files: str) -> pl.LazyFrame:
    return pl.scan_csv(files, schema=TYPES).select("sent", "visitor", "page").sort("sent")


def with_visitors(files: str) -> pl.LazyFrame:
    visitors = pl.scan_csv(f"{files.removesuffix('*')}visitors")
    return pl.scan_csv(f"{files}.csv", schema=TYPES).join(visitors, on="visitor")


def join(files: str) -> pl.LazyFrame:
    return with_visitors(files).group_by("page", "born").len("requests")


def large_join(files: str) -> pl.LazyFrame:
    return with_visitors(files).group_by("born").agg(**TOTALS, token=pl.max("token"))


JOBS = {job.__name__: job for job in (etl, wordcount, join, fixed, sliding, sessions, sort, large_join, table_totals)}


def main(job: str, source: str, output: str) -> None:
    rows = JOBS[job.removesuffix("_to_table")](f"{source}/*")
    if job == "etl_to_table":
        rows.with_columns(pl.col("seen").cast(pl.Datetime("us", "UTC"))).sink_delta(output)
    elif job == "etl":
        rows.sink_parquet(f"{output}/rows", compression="snappy", maintain_order=False)
    else:
        rows.sink_csv(f"{output}/rows", maintain_order=job == "sort")


if __name__ == "__main__":
    main(*sys.argv[1:])
