"""How long a job with much state takes to go on from its checkpoint."""

import signal
import subprocess
import time
from pathlib import Path

from .engines import Engines
from .processes import BenchError

# With ten million rows, the keys come to 1 GiB.
KEY_BYTES = 108
KEYS_IN_A_WRITE = 10_000


def _answer(engines: Engines, scratch: Path, line: str) -> float:
    """Runs the job until it has printed this line, stops it at a checkpoint, and gives the time to the line."""
    flags = ["--checkpoint", "state", "--checkpoint-interval", "1h", "--memory", "1TB"]
    started = time.perf_counter()
    command = [*engines.penstock("restore", {}, streaming=False), *flags]
    with subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        printed = job.stdout.readline() if job.stdout else ""
        seconds = time.perf_counter() - started
        job.send_signal(signal.SIGINT)
        rest, said = job.communicate()
    if job.returncode != 0 or printed + rest != f"{line}\n":
        raise BenchError(f"the job printed {printed + rest!r}, not {line!r}:\n{said}")
    return seconds


def restore(engines: Engines, rows: int, scratch: Path) -> str:
    """From the start of the process to its first new row. It must know a line from before for a duplicate."""
    folder = scratch / "input"
    folder.mkdir()
    with (folder / "keys").open("w") as keys:
        for first in range(0, rows, KEYS_IN_A_WRITE):
            numbers = range(first, min(first + KEYS_IN_A_WRITE, rows))
            keys.write("".join(f"{number:0{KEY_BYTES}}\n" for number in numbers))
        keys.write("ping 1\n")
    _answer(engines, scratch, "ping 1")
    mib = sum(file.stat().st_size for file in (scratch / "state").iterdir()) / 2**20
    (folder / "more").write_text("ping 1\nping 2\n")
    return f"{_answer(engines, scratch, 'ping 2'):.2f} s to restore a checkpoint of {mib:,.0f} MiB"
