"""A running Penstock job, with its standard input and output in our hands."""

import json
import os
import re
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from queue import Empty, SimpleQueue

from .engines import Engines
from .processes import BenchError

START = datetime(2026, 3, 2, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)
PATIENCE_SECONDS = 60


def rows_at(tick: int, keys: Iterable[int]) -> bytes:
    """A row for each key, stamped in the middle of the `tick`th millisecond."""
    seen = (START + (tick + 0.5) * MILLISECOND).isoformat().replace("+00:00", "Z")
    return "".join(f'{{"seen":"{seen}","key":{key}}}\n' for key in keys).encode()


class Stream:
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._process, self._input, self._output = process, process.stdin, process.stdout
        self._rows_sent = 0
        self._arrivals: list[tuple[float, bytes]] = []
        self._signals: SimpleQueue[bool] = SimpleQueue()
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self) -> None:
        """Only notes what came and when, so that parsing delays no measurement."""
        while chunk := os.read(self._output.fileno(), 1 << 20):
            self._arrivals.append((time.perf_counter(), chunk))
            self._signals.put(True)
        self._signals.put(False)

    def send(self, rows: bytes) -> None:
        self._rows_sent += rows.count(b"\n")
        self._input.write(rows)
        self._input.flush()

    def await_output(self) -> None:
        with suppress(Empty):
            if self._signals.get(timeout=PATIENCE_SECONDS):
                return
        raise BenchError("a pane that was due did not come")

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self._process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def peak_mib(self) -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self._process.pid}/status").read_text())[0]) / 1024

    def finish(self) -> dict[int, float]:
        """Ends the input, checks that every row was counted, and gives the arrival time of each window, by its end."""
        self._input.close()
        self._listener.join(PATIENCE_SECONDS)
        if self._listener.is_alive() or self._process.wait() != 0:
            raise BenchError("the job did not end well when its input did")
        counted, arrivals, partial = 0, {}, b""
        for arrived, chunk in self._arrivals:
            *lines, partial = (partial + chunk).split(b"\n")
            for pane in map(json.loads, lines):
                counted += pane["rows"]
                arrivals[pane["window_end"]] = arrived
        if counted != self._rows_sent:
            raise BenchError(f"{self._rows_sent} rows went in, and the panes count {counted}")
        return {(datetime.fromisoformat(end) - START) // MILLISECOND: arrived for end, arrived in arrivals.items()}


@contextmanager
def streaming(engines: Engines, windowing: str, scratch: Path) -> Iterator[Stream]:
    command = engines.penstock("pipe", {"windowing": windowing}, streaming=True)
    log = scratch / "stream.log"
    with log.open("w") as errors:
        process = subprocess.Popen(command, cwd=scratch, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
    try:
        yield Stream(process)
    except (BenchError, BrokenPipeError) as error:
        raise BenchError(f"{error}\n{log.read_text()}") from error
    finally:
        process.kill()
        process.wait()
