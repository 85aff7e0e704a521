"""Measures of a live stream. To add one, write a function that gives its finding, and list it in `PROBES`."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

from .cluster import cluster
from .engines import Engines
from .kafka import kafka_read, kafka_write
from .models import pagerank, train_linear, train_logistic
from .nexmark import nexmark
from .postgres import postgres_capture, postgres_read, postgres_write
from .profiling import profile
from .restore import restore
from .service import job_start, service_pages
from .steps import steps
from .stream import Stream, rows_at, streaming
from .template import template
from .topics import backlog, topics
from .tpch import tpch
from .wide import wide

# A tick is a millisecond, so this is 100,000 rows a second.
ROWS_IN_A_TICK = 100
WINDOW_TICKS = 5
FIXED = f"{{type: fixed, size: {WINDOW_TICKS}ms}}"
IDLE_SECONDS = 5
ADVANCES = 2000


def _warm_up(stream: Stream) -> int:
    """Waits until the job has started and given a pane. Gives the next tick."""
    stream.send(rows_at(0, [0]) + rows_at(WINDOW_TICKS, [0]))
    stream.await_output()
    return WINDOW_TICKS + 1


def latency(engines: Engines, rows: int, scratch: Path) -> str:
    """From when the row that ends a window was due to be sent, so that a blocked pipe counts, to its last pane."""
    keys = [row % 10 for row in range(ROWS_IN_A_TICK)]
    with streaming(engines, FIXED, scratch) as stream:
        first = _warm_up(stream)
        ticks = range(first, first + min(max(rows // ROWS_IN_A_TICK, 1000), 10_000))
        origin = time.perf_counter() - first / 1000
        for tick in ticks:
            batch = rows_at(tick, keys)
            time.sleep(max(0, origin + tick / 1000 - time.perf_counter()))
            stream.send(batch)
        arrivals = stream.finish()
    delays = [(arrived - origin) * 1000 - end for end, arrived in arrivals.items() if end in ticks]
    cuts = statistics.quantiles(delays, n=100, method="inclusive")
    return (
        f"p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms, worst {max(delays):.1f} ms, "
        f"over {len(delays):,} windows at {ROWS_IN_A_TICK * 1000:,} rows a second"
    )


def idle(engines: Engines, _rows: int, scratch: Path) -> str:
    """The CPU that a job uses with a window open and nothing to read."""
    with streaming(engines, FIXED, scratch) as stream:
        _warm_up(stream)
        before = stream.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        used = stream.cpu_seconds() - before
        stream.finish()
    return f"{used / IDLE_SECONDS:.2%} of a core, over {IDLE_SECONDS} s"


def memory(engines: Engines, rows: int, scratch: Path) -> str:
    """Peak memory against the length of the run. Keys never come back, so any that is kept shows."""

    def peak(ticks: int) -> float:
        with streaming(engines, FIXED, scratch) as stream:
            first = _warm_up(stream)
            for tick in range(first, first + ticks):
                stream.send(rows_at(tick, range(tick * 10, tick * 10 + 10)) * (ROWS_IN_A_TICK // 10))
            peak_mib = stream.peak_mib()
            stream.finish()
        return peak_mib

    ticks = max(rows // ROWS_IN_A_TICK // 10, 1)
    short, long = peak(ticks), peak(10 * ticks)
    return f"{short:.0f} MiB over {ticks * ROWS_IN_A_TICK:,} rows, {long:.0f} MiB over ten times as many"


def watermark(engines: Engines, rows: int, scratch: Path) -> str:
    """The CPU for an advance of the watermark that closes one session, against the number of others that stay open."""
    gap = 3_600_000

    def microseconds(bystanders: int) -> float:
        with streaming(engines, f"{{type: sessions, gap: {gap}ms}}", scratch) as stream:

            def close_session(tick: int) -> None:
                stream.send(rows_at(gap + tick, [-1]))
                stream.await_output()

            for tick in range(ADVANCES + 1):
                stream.send(rows_at(tick, [tick]))
            for offset in range(0, bystanders, 10):
                key = ADVANCES + 1 + offset
                stream.send(rows_at(ADVANCES + 1 + offset * (gap // 2) // bystanders, range(key, key + 10)))
            close_session(0)
            before = stream.cpu_seconds()
            for tick in range(1, ADVANCES + 1):
                close_session(tick)
            used = stream.cpu_seconds() - before
            stream.finish()
        return used / ADVANCES * 1e6

    many = max(rows // 10, 10)
    return (
        f"{microseconds(0):.0f} µs of CPU an advance with at most {ADVANCES:,} windows open, "
        f"{microseconds(many):.0f} µs with {many:,} more"
    )


PROBES: dict[str, Callable[[Engines, int, Path], str]] = {
    probe.__name__: probe
    for probe in (latency, idle, memory, watermark, restore, cluster, tpch, nexmark, wide, steps, profile)
}
PROBES |= {"postgres-read": postgres_read, "postgres-write": postgres_write, "postgres-capture": postgres_capture}
PROBES |= {"train-linear": train_linear, "train-logistic": train_logistic, "pagerank": pagerank}
PROBES |= {"kafka-read": kafka_read, "kafka-write": kafka_write}
PROBES |= {"topics": topics, "backlog": backlog}
PROBES |= {"job-start": job_start, "service-pages": service_pages}
PROBES |= {"template": template}
