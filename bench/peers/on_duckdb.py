"""Runs one job on DuckDB: on_duckdb.py JOB INPUT OUTPUT."""

import sys

import duckdb

# Stated types spare DuckDB its sampling, though Penstock has to infer them.
TYPES = "{seen: 'TIMESTAMP', visitor: 'BIGINT', page: 'VARCHAR', status: 'BIGINT', took_ms: 'DOUBLE', sent: 'BIGINT'}"
CSV = f"read_csv($input, columns = {TYPES}, header = true, auto_detect = false)"
JSON = f"read_json($input, columns = {TYPES}, format = 'newline_delimited')"
LINES = "read_csv($input, columns = {line: 'VARCHAR'}, header = false, quote = '', escape = '', auto_detect = false)"
BY_MINUTE = """
    SELECT page, date_trunc('minute', seen) AS opened, count(*) AS requests, sum(sent)::BIGINT AS sent
    FROM {} GROUP BY ALL"""

JOINED = f"""{CSV.replace("$input", "$input || '.csv'")} JOIN read_csv($input || 'visitors') USING (visitor)"""
QUERIES = {
    "etl": f"""
        SELECT seen, visitor, upper(page) AS page, took_ms / 1000 AS took_s, sent FROM {CSV} WHERE status != 500""",
    "wordcount": f"""
        SELECT word, count(*) AS uses FROM (SELECT unnest(split(line, ' ')) AS word FROM {LINES}) GROUP BY word""",
    "fixed": BY_MINUTE.format(JSON),
    # Each minute adds its totals to a running sum where it enters the window, and takes them off where it leaves.
    # That is faster than copying it into sixty windows.
    "sliding": f"""
        WITH minutes AS MATERIALIZED ({BY_MINUTE.format(CSV)}),
        changes AS (
            SELECT page, opened, sum(requests) AS requests, sum(sent) AS sent
            FROM (SELECT page, opened - INTERVAL 59 MINUTES AS opened, requests, sent FROM minutes
                  UNION ALL SELECT page, opened + INTERVAL 1 MINUTE, -requests, -sent FROM minutes)
            GROUP BY ALL),
        levels AS (
            SELECT page, opened, lead(opened) OVER so_far AS until,
                   (sum(requests) OVER so_far)::BIGINT AS requests, (sum(sent) OVER so_far)::BIGINT AS sent
            FROM changes WINDOW so_far AS (PARTITION BY page ORDER BY opened ROWS UNBOUNDED PRECEDING))
        SELECT page, unnest(range(opened, until, INTERVAL 1 MINUTE)) AS opened, requests, sent
        FROM levels WHERE requests > 0""",
    "sessions": f"""
        WITH marked AS (
            SELECT visitor, seen, sent,
                   CASE WHEN seen < lag(seen) OVER visits + INTERVAL 30 MINUTES THEN NULL ELSE seen END AS opens
            FROM {CSV} WINDOW visits AS (PARTITION BY visitor ORDER BY seen))
        SELECT visitor, opened, count(*) AS requests, sum(sent)::BIGINT AS sent
        FROM (SELECT visitor, sent, max(opens) OVER (PARTITION BY visitor ORDER BY seen) AS opened FROM marked)
        GROUP BY ALL""",
    # A table of one version has no other Parquet files than its own.
    "table_totals": """
        SELECT page, count(*) AS requests, sum(sent)::BIGINT AS sent
        FROM read_parquet($input || '*/*.parquet') GROUP BY ALL""",
    "sort": f"SELECT sent, visitor, page FROM {CSV} ORDER BY sent",
    "join": f"SELECT page, born, count(*) AS requests FROM {JOINED} GROUP BY page, born",
    "large_join": f"""
        SELECT born, count(*) AS requests, sum(sent)::BIGINT AS sent, max(token) AS token
        FROM {JOINED}
        GROUP BY born""",
    "flights": """
        SELECT origin, year, month, day, avg(dep_delay) AS delay FROM read_csv($input, nullstr = 'NA') GROUP BY ALL""",
}


def main(job: str, source: str, output: str) -> None:
    job = job.removesuffix("_to_table")
    database = duckdb.connect(config={"preserve_insertion_order": False})
    database.execute("SET enable_progress_bar = false")
    # A file for each thread, as Penstock writes, spares it a lock.
    options = f"FORMAT {'parquet' if job == 'etl' else 'csv'}, PER_THREAD_OUTPUT"
    if job == "sort":
        database.execute("SET preserve_insertion_order = true")
        options, output = "FORMAT csv", f"{output}/rows"
    database.execute(f"COPY ({QUERIES[job]}) TO $output ({options})", {"input": f"{source}/*", "output": output})


if __name__ == "__main__":
    main(*sys.argv[1:])
