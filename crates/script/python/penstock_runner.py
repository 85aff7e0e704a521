"""Answers Penstock's requests: loads functions, and calls them on batches within their limits."""

from __future__ import annotations

import gc
import json
import os
import resource
import signal
import sys
from itertools import repeat
from time import monotonic

import penstock_wire as wire
from penstock_load import Script, UnknownNameError, check_names, missing_packages
from penstock_values import are_ready, conform, record_class, row_class

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, BinaryIO

    from penstock_values import Type

    # Each failed row's message and stack.
    Errors = dict[int, tuple[str, str]]

TICK_SECONDS = 0.1


class Watch:
    """While a list of results grows, tells Penstock so; when it stops growing, interrupts the row."""

    def __init__(self, answers: BinaryIO) -> None:
        self.answers, self.parent = answers, os.getppid()
        self.results: list[Any] | None = None
        self.seen, self.since, self.seconds, self.message = 0, 0.0, 0.0, ""
        signal.signal(signal.SIGALRM, self._tick)

    def start(self, results: list[Any], seconds: float, message: str) -> None:
        self.results, self.seen, self.since, self.seconds, self.message = results, 0, monotonic(), seconds, message
        signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS, TICK_SECONDS)

    def stop(self) -> None:
        self.results = None
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _tick(self, _signal: int, frame: Any) -> None:
        if os.getppid() != self.parent:
            os._exit(1)
        if self.results is None:
            return
        if len(self.results) != self.seen:
            self.seen, self.since = len(self.results), monotonic()
            os.write(self.answers.fileno(), bytes(8))
        elif monotonic() - self.since > self.seconds and frame.f_globals is not globals():
            self.since = monotonic()
            raise TimeoutError(self.message)


class Program:
    """A loaded function."""

    def __init__(self, script: Script, request: dict[str, Any], watch: Watch) -> None:
        self.script, self.request, self.watch = script, request, watch
        self.returns: Type = request["returns"]
        self._limit_memory()
        self.function = script.load(request["load"], [name for name, _ in request["parameters"]])
        record = record_class(script.source)
        self.readers = [wire.reader(of, record) for _, of in request["parameters"]]
        if request["checks_names"]:
            takes_rows = script.form in ("callable", "file")
            row = row_class([name for name, _ in request["parameters"][0][1][1]]) if takes_rows else None
            check_names(self.function, row)

    def _limit_memory(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_DATA)
        wanted = min(self.request["memory"], sys.maxsize if most == resource.RLIM_INFINITY else most)
        if sys.platform == "linux":
            resource.setrlimit(resource.RLIMIT_DATA, (wanted, most))

    def run(self, parts: Iterator[memoryview], rows: int, stops: bool) -> list[bytes]:
        """The answer to a batch."""
        self._limit_memory()
        columns = [read(parts, rows) for read in self.readers]
        errors: Errors = {}
        results = self._each(self.function, columns, rows, errors, stops)
        if self.request["is_condition"] and not {bool}.issuperset(map(type, results)):
            results = self._each(bool, [results], rows, errors, stops)
        column = self._write(results, errors, stops)
        return [json.dumps({"errors": [(row, *errors[row]) for row in sorted(errors)]}).encode(), *column]

    def _write(self, results: list[Any], errors: Errors, stops: bool) -> list[bytes]:
        """Tries the cheapest way first: each later one looks closer, until the rows at fault are found."""
        returns, rows = self.returns, len(results)

        def write(values: list[Any]) -> list[bytes]:
            return list(wire.write([None if row in errors else value for row, value in enumerate(values)], returns))

        try:
            if are_ready(results, returns):
                return write(results) if errors else list(wire.write(results, returns))
        except (ValueError, TypeError, OverflowError):
            pass
        results = self._each(conform, [results, [returns] * rows], rows, errors, stops)
        try:
            return write(results)
        except ValueError:
            self._each(lambda value: list(wire.write([value], returns)), [results], rows, errors, False)
            return write(results)

    def _each(
        self, function: Callable[..., Any], columns: list[list[Any]], rows: int, errors: Errors, stops: bool
    ) -> list[Any]:
        """The function's result for each row, or None where it raises."""
        results: list[Any] = []
        add, is_single = results.append, len(columns) == 1
        waiting: Iterator[Any] = iter(columns[0]) if is_single else zip(*columns) if columns else repeat((), rows)
        self.watch.start(results, self.request["seconds"], self.request["timeout_message"])
        while len(results) < rows:
            try:
                if is_single:
                    for argument in waiting:
                        add(function(argument))
                else:
                    for arguments in waiting:
                        add(function(*arguments))
            except BaseException as error:
                row = len(results)
                results.extend(repeat(None, rows - row if stops else 1))
                errors.setdefault(row, self._describe(error))
        self.watch.stop()
        return results

    def _describe(self, error: BaseException) -> tuple[str, str]:
        if isinstance(error, MemoryError):
            # The failed calls' variables still hold the memory.
            entry = error.__traceback__
            while entry := entry and entry.tb_next:
                entry.tb_frame.clear()
            error.args = (f"the script needs more than its `memory_limit` of {self.request['memory']} bytes",)
        return _printable(repr(error)), _printable(self.script.traceback(error))


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _load(request: dict[str, Any], programs: dict[int, Program], watch: Watch) -> dict[str, Any]:
    script = Script(request["code"])
    try:
        programs[request["load"]] = Program(script, request, watch)
    except UnknownNameError as error:
        return {"refusal": f"the name `{error}` is not defined, and is no column in the input", "unknown": str(error)}
    except BaseException as error:
        *places, reason = _printable(script.traceback(error)).split("\n")
        return {"refusal": "\n".join([reason, *places[1:]])}
    return {}


def serve(requests: BinaryIO, answers: BinaryIO) -> None:
    """Answers requests until there are no more."""
    sys.stdout = sys.stderr
    # A batch makes many objects that live until its end, and looking for cycles among them is wasted.
    gc.set_threshold(100_000)
    programs: dict[int, Program] = {}
    watch = Watch(answers)
    while length := requests.read(8):
        parts = wire.split(requests.read(int.from_bytes(length, "little")))
        request = json.loads(bytes(next(parts)))
        if "run" in request:
            answer = programs[request["run"]].run(parts, request["rows"], request["stops"])
        elif "load" in request:
            answer = [json.dumps(_load(request, programs, watch)).encode()]
        else:
            answer = [json.dumps({"missing": missing_packages(request["requirements"])}).encode()]
        sys.stderr.flush()
        answers.write(wire.join([wire.join(answer)]))
        answers.flush()
