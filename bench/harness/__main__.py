"""Times Penstock beside its peers, and checks that their rows agree."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from .engines import OWN_FLINK, Engines, build_penstock, install_flink
from .probes import PROBES
from .processes import WORK, BenchError, note
from .race import Result, race
from .workloads import WORKLOADS

NAMES = [*WORKLOADS, *PROBES]
ROW = "{:<20} {:<9} {:>8} {:>8} {:>9} {:>8}  {}".format
# Flink merges sessions that only touch, so its rows are reported on but fail nothing.
MAY_DIFFER = {"flink"}


def positive(text: str) -> int:
    if (number := int(text)) <= 0:
        raise ValueError(text)
    return number


def absolute(text: str) -> Path:
    """Links stay as they are: a virtual environment's Python is one."""
    return Path(text).absolute()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"what to run (default: all): {', '.join(NAMES)}")
    parser.add_argument("--rows", type=positive, default=10_000_000, help="the size of the inputs (default: 10000000)")
    parser.add_argument("--runs", type=positive, default=3, help="how many runs to take the best of (default: 3)")
    parser.add_argument("--data", type=absolute, default=WORK / "data", help="where inputs are made and kept")
    parser.add_argument("--binary", type=absolute, help="the penstock to time (default: build the release binary)")
    flink = "run Flink too, from this Python (default: install it from PyPI); it needs Java"
    parser.add_argument("--flink", type=absolute, nargs="?", const=OWN_FLINK, metavar="PYTHON", help=flink)
    beam = "run Beam's local runner too, from this Python, which has apache-beam[yaml]"
    parser.add_argument("--beam", type=absolute, metavar="PYTHON", help=beam)
    arguments = parser.parse_args()
    for name in set(arguments.names).difference(NAMES):
        parser.error(f"no workload or probe is named `{name}`; choose from {', '.join(NAMES)}")
    for program in (arguments.binary, arguments.flink, arguments.beam):
        if program not in (None, OWN_FLINK) and not os.access(program, os.X_OK):
            parser.error(f"{program} is not a program")
    return arguments


def show(name: str, results: list[Result]) -> None:
    """A line for each engine. Penstock's has its speed as a multiple of the fastest of the others'."""
    own, *others = results
    ratio = f"{min(other.cost for other in others).seconds / own.cost.seconds:.2f}x" if others else ""
    for result in results:
        cost = (f"{result.cost.seconds:.3f}", f"{result.cost.cpu_seconds:.2f}", f"{result.cost.peak_mib:.0f}")
        verdict = f"{result.differences:,} DIFFER" if result.differences else "agree"
        print(ROW(name, result.engine, *cost, ratio, verdict), flush=True)
        name = ratio = ""


def run(name: str, engines: Engines, arguments: argparse.Namespace) -> bool:
    """Runs a workload or a probe, and says whether it gave the right rows."""
    with tempfile.TemporaryDirectory(prefix="output-", dir=arguments.data) as scratch:
        try:
            if name in PROBES:
                print(f"{name:<20} {PROBES[name](engines, arguments.rows, Path(scratch))}", flush=True)
                return True
            results = race(WORKLOADS[name], engines, arguments.rows, arguments.runs, arguments.data, Path(scratch))
        except BenchError as error:
            note(f"{name} FAILED: {error}")
            return False
    show(name, results)
    return all(result.differences == 0 or result.engine in MAY_DIFFER for result in results)


def main() -> int:
    arguments = parse_arguments()
    arguments.data.mkdir(parents=True, exist_ok=True)
    WORK.mkdir(exist_ok=True)
    if arguments.flink == OWN_FLINK:
        install_flink()
    engines = Engines(arguments.binary or build_penstock(), arguments.flink, arguments.beam)
    # Probes come last: they grow this process, whose memory is the least that a workload's peak can be.
    names = [name for name in NAMES if name in (arguments.names or NAMES)]
    print(f"{arguments.rows:,} rows, {len(os.sched_getaffinity(0))} cores, best of {arguments.runs}\n")
    if names[0] in WORKLOADS:
        print(ROW("workload", "engine", "seconds", "CPU s", "peak MiB", "speed-up", "rows"), flush=True)
    passed = [run(name, engines, arguments) for name in names]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchError, OSError) as failure:
        sys.exit(f"error: {failure}")
