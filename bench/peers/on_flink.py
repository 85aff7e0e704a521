"""Runs one windowed job on Flink, as a stream, in a local cluster: on_flink.py JOB INPUT OUTPUT."""

import os
import signal
import sys
from pathlib import Path

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment

ADDRESS_KEYS = (
    "rest.address",
    "rest.bind-address",
    "jobmanager.rpc.address",
    "jobmanager.bind-host",
    "taskmanager.host",
    "taskmanager.bind-host",
)
TUNING = {
    "pipeline.object-reuse": "true",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "1s",
    "table.exec.mini-batch.size": "100000",
    "table.local-time-zone": "UTC",
    "taskmanager.memory.managed.size": "1g",
}

COLUMNS = "visitor BIGINT, page STRING, status BIGINT, took_ms DOUBLE, sent BIGINT"
WATERMARK = "WATERMARK FOR seen AS seen - INTERVAL '5' SECOND"
JSON = (f"seen TIMESTAMP_LTZ(3), {COLUMNS}", "'format' = 'json', 'json.timestamp-format.standard' = 'ISO-8601'")
# Flink's CSV format knows neither headers nor RFC 3339. A header becomes a row of nulls, stamped long ago.
PARSED = """IF(sent IS NULL, TIMESTAMP '2000-01-01 00:00:00.000',
              TRY_CAST(REPLACE(LEFT(stamp, 23), 'T', ' ') AS TIMESTAMP(3)))"""
CSV = (f"stamp STRING, {COLUMNS}, seen AS {PARSED}", "'format' = 'csv', 'csv.ignore-parse-errors' = 'true'")

JOBS = {
    "fixed": (JSON, "page", "TUMBLE(TABLE requests, DESCRIPTOR(seen), INTERVAL '1' MINUTE)"),
    "sliding": (CSV, "page", "HOP(TABLE requests, DESCRIPTOR(seen), INTERVAL '1' MINUTE, INTERVAL '1' HOUR)"),
    "sessions": (
        CSV,
        "visitor",
        "SESSION(TABLE requests PARTITION BY visitor, DESCRIPTOR(seen), INTERVAL '30' MINUTE)",
    ),
}


def start(readers: int) -> TableEnvironment:
    os.environ["JVM_ARGS"] = "-Xmx6g -XX:+UseParallelGC"
    configuration = Configuration()
    settings = TUNING | dict.fromkeys(ADDRESS_KEYS, "127.0.0.1") | {"parallelism.default": str(readers)}
    for key, value in settings.items():
        configuration.set_string(key, value)
    streaming = EnvironmentSettings.new_instance().in_streaming_mode()
    return TableEnvironment.create(streaming.with_configuration(configuration).build())


def end_java() -> None:
    """Ends the Java process that this one started, and waits for it, so that its memory and CPU time count."""
    for child in map(int, Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()):
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def main(job: str, source: str, output: str) -> None:
    (columns, options), key, windows = JOBS[job]
    # With fewer readers than files, the watermark would pass the rows of a file that waits its turn.
    flink = start(readers=len(list(Path(source).iterdir())))
    files = "'connector' = 'filesystem', 'path' = '{}'".format
    flink.execute_sql(f"CREATE TABLE lines ({columns}, {WATERMARK}) WITH ({files(source)}, {options})")
    flink.execute_sql("CREATE VIEW requests AS SELECT * FROM lines WHERE sent IS NOT NULL")
    flink.execute_sql(f"""
        CREATE TABLE totals WITH ({files(output)}, 'format' = 'csv') AS
        SELECT {key}, window_start AS opened, COUNT(*) AS requests, SUM(sent) AS sent
        FROM TABLE({windows}) GROUP BY {key}, window_start, window_end""").wait()
    end_java()
    # The library's exit handlers would talk to the Java process.
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
