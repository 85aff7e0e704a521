"""Runs a Nexmark query on Flink and prints the seconds that its job ran: nexmark_flink.py QUERY_FILE INPUT."""

import os
import re
import sys
from pathlib import Path

from on_flink import end_java, start

TIME = "date_time TIMESTAMP_LTZ(3), WATERMARK FOR date_time AS date_time - INTERVAL '4' SECOND"
TABLES = {
    "person": "id BIGINT, name STRING, email_address STRING, credit_card STRING, city STRING, state STRING",
    "auction": "id BIGINT, item_name STRING, description STRING, initial_bid BIGINT, reserve BIGINT, "
    "expires TIMESTAMP_LTZ(3), seller BIGINT, category BIGINT",
    "bid": "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING",
}
# Flink's spelling of the functions that differ. It counts the parts of a split from zero.
SPELLINGS = {
    r"to_char\((\w+), '%Y-%m-%d'\)": r"DATE_FORMAT(\1, 'yyyy-MM-dd')",
    r"to_char\((\w+), '%H:%M'\)": r"DATE_FORMAT(\1, 'HH:mm')",
    r"regexp_match\((.*)\)\[1\]": r"REGEXP_EXTRACT(\1, 1)",
    r"split_part\((\w+), '/', (\d)\)": r"SPLIT_INDEX(\1, '/', \2 - 1)",
}


def main(query_file: str, source: str) -> None:
    flink = start(readers=len(os.sched_getaffinity(0)))
    for table, columns in TABLES.items():
        flink.execute_sql(f"""
            CREATE TABLE {table} ({columns}, extra STRING, {TIME}) WITH ('connector' = 'filesystem',
            'path' = '{source}/{table}', 'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601')""")
    query = Path(query_file).read_text()
    for ours, theirs in SPELLINGS.items():
        query = re.sub(ours, theirs, query)
    result = flink.execute_sql(f"CREATE TABLE results WITH ('connector' = 'blackhole') AS {query}")
    print(result.get_job_client().get_job_execution_result().result().get_net_runtime() / 1000, flush=True)
    end_java()
    # The library's exit handlers would talk to the Java process.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
