"""Runs other programs, and measures them."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

BENCH = Path(__file__).resolve().parent.parent
WORK = BENCH / ".work"

Command = Sequence[str | Path]


class BenchError(Exception):
    """Something that the benchmark ran has failed."""


@dataclass(frozen=True, order=True)
class Cost:
    """What one run took. The faster of two is the lesser."""

    seconds: float
    cpu_seconds: float
    peak_mib: float


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def output_of(command: Command, folder: Path = BENCH) -> str:
    """Runs a command to its end. What it says on standard error is shown."""
    finished = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=False)
    if finished.returncode != 0:
        raise BenchError(f"{command[0]} ended with status {finished.returncode}")
    return finished.stdout


def measure(command: Command, folder: Path, output: IO[bytes] | None = None) -> Cost:
    """Runs a command in `folder`, and gives the cost of the whole process. What it prints goes to `output`."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output or log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            log.seek(0)
            said = log.read()[-4000:]
            raise BenchError(f"`{shlex.join(map(str, command))}` ended with status {process.returncode}:\n{said}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def sql(statements: str) -> str:
    """Runs DuckDB's SQL, and gives the first value of the last result.

    It runs in another process because Linux counts this one's memory in the peak of every program that it starts.
    """
    program = "import duckdb, sys; print((duckdb.execute(sys.argv[1]).fetchone() or [''])[0])"
    settings = "SET enable_progress_bar = false; SET TimeZone = 'UTC';"
    return output_of([sys.executable, "-c", program, settings + statements], WORK).strip()


def quoted(path: Path) -> str:
    """A path as an SQL string."""
    return "'" + str(path).replace("'", "''") + "'"


def install(python: Path, *arguments: str | Path) -> None:
    output_of([python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments])
