"""Runs one query on DuckDB, and prints its seconds and its rows as JSON: query_duckdb.py QUERY."""

import json
import sys
import time

import duckdb

if __name__ == "__main__":
    # A table that is a CTE over a file should be planned as a view is.
    query = sys.argv[1].replace(" AS (SELECT * FROM '", " AS NOT MATERIALIZED (SELECT * FROM '")
    duckdb.execute("SET enable_progress_bar = false")
    started = time.perf_counter()
    rows = duckdb.execute(query).fetchall()
    seconds = time.perf_counter() - started
    print(json.dumps([seconds, [["" if value is None else str(value) for value in row] for row in rows]]))
