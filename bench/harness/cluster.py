"""Clusters on loopback: their speed against one process, and what they put on the wire."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import inputs
from .engines import Engines
from .processes import BenchError, Command, measure
from .workloads import WORKLOADS

JOBS = ("fixed", "sessions", "sessions-stream")
RUNS = 3
STEPS = 500
# The bytes that each side sends before its first record.
HANDSHAKE_BYTES = (72, 56)
SECRET_VARIABLE = "PENSTOCK_CLUSTER_SECRET"


@dataclass(frozen=True)
class Worker:
    process: subprocess.Popen[bytes]
    address: str

    def cpu_seconds(self) -> float:
        """Its own and that of its children that have ended."""
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(") ")[2].split()
        return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


@contextmanager
def _worker(engines: Engines, log: Path) -> Iterator[Worker]:
    os.environ.setdefault(SECRET_VARIABLE, secrets.token_hex(32))
    command: Command = [engines.binary, "worker", "--listen", "127.0.0.1:0"]
    with log.open("wb") as file, subprocess.Popen(command, stderr=file) as process:
        try:
            while not (said := log.read_text()).endswith("\n") and process.poll() is None:
                time.sleep(0.01)
            if not said.startswith("Listening on "):
                raise BenchError(f"a worker did not start: {said}")
            yield Worker(process, said.split()[-1])
        finally:
            process.terminate()


@contextmanager
def _workers(engines: Engines, count: int, scratch: Path) -> Iterator[list[Worker]]:
    with ExitStack() as stack:
        yield [stack.enter_context(_worker(engines, scratch / f"worker-{host}.log")) for host in range(count)]


class Tap:
    """Stands before a worker, and counts the bytes and records between it and the other workers."""

    def __init__(self, worker: Worker) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._port = int(worker.address.rpartition(":")[2])
        self._threads: list[threading.Thread] = []
        self._counts: list[tuple[int, int]] = []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
                # The first caller is the driver.
                is_counted = bool(self._threads)
                for way in (0, 1):
                    arguments = (ends[way], ends[1 - way], HANDSHAKE_BYTES[way], is_counted)
                    self._threads.append(threading.Thread(target=self._pass, args=arguments, daemon=True))
                    self._threads[-1].start()

    def _pass(self, source: socket.socket, target: socket.socket, next_record: int, is_counted: bool) -> None:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        passed, records, last = 0, 0, b"\0"
        with suppress(OSError):
            while data := source.recv(1 << 20):
                # A record starts with two bytes of length, of which the first may have come with the last read.
                seen = last + data
                while (place := next_record - passed + 1) + 2 <= len(seen):
                    next_record += 2 + int.from_bytes(seen[place : place + 2])
                    records += 1
                passed, last = passed + len(data), data[-1:]
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
        if is_counted:
            self._counts.append((passed, records))

    def finish(self) -> list[tuple[int, int]]:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        for thread in self._threads:
            thread.join()
        return self._counts


def _on(command: Command, hosts: Sequence[Worker | Tap]) -> Command:
    return [*command, "--workers", "1", "--cluster", ",".join(host.address for host in hosts)]


def _traffic(command: Command, workers: Sequence[Worker], scratch: Path) -> tuple[int, int]:
    """The bytes and the records that pass between the workers in a run."""
    taps = [Tap(worker) for worker in workers]
    measure(_on(command, taps), scratch)
    counts = [count for tap in taps for count in tap.finish()]
    return sum(passed for passed, _ in counts), sum(records for _, records in counts)


def _take_rows(output: Path) -> int:
    """A digest of a CSV output's rows that does not depend on their order. It removes the output."""
    digest = 0
    for shard in output.iterdir():
        with shard.open("rb") as lines:
            next(lines, None)
            digest += sum(map(hash, lines))
    shutil.rmtree(output)
    return digest


def _compare(name: str, engines: Engines, rows: int, workers: Sequence[Worker], scratch: Path) -> str:
    workload, output = WORKLOADS[name], scratch / "output"
    source = inputs.folder_of(workload.source, rows, scratch.parent)
    variables = {"input": str(source), "output": str(output), **workload.variables}
    command = engines.penstock(workload.pipeline, variables, workload.streaming)
    alone, together = [], []
    for _ in range(RUNS):
        alone.append(measure([*command, "--workers", "2"], scratch))
        expected, before = _take_rows(output), sum(worker.cpu_seconds() for worker in workers)
        cost = measure(_on(command, workers), scratch)
        together.append((cost.seconds, cost.cpu_seconds + sum(worker.cpu_seconds() for worker in workers) - before))
        if not expected or _take_rows(output) != expected:
            raise BenchError(f"the cluster's rows for {name} are not those of one process")
    (seconds, cpu_seconds), best = min(together), min(alone)
    passed, _ = _traffic(command, workers, scratch)
    shutil.rmtree(output)
    return (
        f"{name}: {best.seconds / seconds:.0%} of one process's speed ({seconds:.2f} s to {best.seconds:.2f} s, "
        f"CPU {cpu_seconds:.2f} s to {best.cpu_seconds:.2f} s), {passed / rows:.1f} bytes a row"
    )


def _step_cost(engines: Engines, hosts: int, scratch: Path) -> str:
    """What a step with no rows costs a job with one exchange: the difference that more of them make."""

    def script(steps: int) -> Command:
        events = [{"rows": [{"t": 0}]}, *({"watermark": step} for step in range(steps))]
        combine = {"group_by": [], "combine": {"t": "sum"}}
        transforms = [
            {"type": "TestStream", "config": {"timestamp": "t", "events": events}},
            {"type": "Combine", "windowing": {"type": "fixed", "size": "1d"}, "config": combine},
            {"type": "WriteToJson", "config": {"path": "steps/rows"}},
        ]
        file = scratch / f"{steps}.yaml"
        file.write_text(json.dumps({"pipeline": {"type": "chain", "transforms": transforms}}, indent=1))
        return [engines.binary, "run", file]

    with _workers(engines, hosts, scratch) as workers:
        few, many = (_traffic(script(steps), workers, scratch) for steps in (1, 1 + STEPS))
    passed, records = ((more - fewer) / STEPS for fewer, more in zip(few, many, strict=True))
    return f"a step on {hosts} hosts: {records:.1f} messages, {passed:,.0f} bytes"


def cluster(engines: Engines, rows: int, scratch: Path) -> str:
    """Two workers of one thread against one process of two, and the cost of a step as a cluster grows."""
    with _workers(engines, 2, scratch) as workers:
        lines = [_compare(name, engines, rows, workers, scratch) for name in JOBS]
    lines += [_step_cost(engines, hosts, scratch) for hosts in (2, 4, 10)]
    return f"\n{'':<17}".join(lines)
