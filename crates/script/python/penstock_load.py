"""From a script's text to its function."""

from __future__ import annotations

import builtins
import sys

from penstock_beam import supply

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

BEAM = supply()


class UnknownNameError(Exception):
    """A name on which every row would fail."""


class Script:
    """A user's code, and the place that tracebacks give it."""

    def __init__(self, code: dict[str, Any]) -> None:
        self.code, self.form = code, code["form"]
        self.source: str = code["source"].strip() if self.form == "expression" else code["source"]
        self.file: str = code.get("path", f"<{self.form}>")
        self.lines = self.source.split("\n")
        # An expression is compiled below a line of ours.
        self.lines_above = int(self.form == "expression")

    def load(self, number: int, parameters: list[str]) -> Callable[..., Any]:
        """Runs the script, and gives its function."""
        name = f"script_{number}"
        sys.modules[name] = module = type(sys)(name)
        scope = vars(module)
        scope["beam"] = BEAM
        if self.form == "expression":
            function = eval(self._compile(f"lambda {', '.join(parameters)}: (\n{self.source}\n)", "eval"), scope)
        elif self.form == "file":
            scope["__file__"] = self.file
            exec(self._compile(self.source, "exec"), scope)
            if self.code["name"] not in scope:
                raise NameError(f"{self.file} defines no {self.code['name']!r}")
            function = scope[self.code["name"]]
        elif all(word.isidentifier() for word in self.source.strip().split(".")):
            function = _find(self.source.strip().split("."))
        else:
            function = self._last_statement(scope)
        if self.form == "combiner":
            function = _combiner(function, self.code["config"])
        if not callable(function):
            raise TypeError(f"{function!r:.100} is not a function")
        return function  # type: ignore[no-any-return]

    def _compile(self, source: Any, mode: str) -> Any:
        return compile(source, self.file, mode, dont_inherit=True)

    def _last_statement(self, scope: dict[str, Any]) -> Any:
        import ast

        source = self.source
        if source[:1].isspace():
            from textwrap import dedent

            source = dedent(source)
        tree = ast.parse(source, self.file)
        last = tree.body[-1] if tree.body else None
        if isinstance(last, (ast.FunctionDef, ast.ClassDef)):
            exec(self._compile(tree, "exec"), scope)
            return scope[last.name]
        if not isinstance(last, (ast.Expr, ast.Assign)):
            raise TypeError("the last statement must be a function: a `def`, a `class` or a `lambda`")
        tree.body.pop()
        exec(self._compile(tree, "exec"), scope)
        return eval(self._compile(ast.Expression(last.value), "eval"), scope)

    def _place(self, file: str, number: int, function: str) -> str:
        if file == self.file:
            number = min(max(number - self.lines_above, 1), len(self.lines))
            line = self.lines[number - 1]
        else:
            from linecache import getline

            line = getline(file, number)
        within = f", in {function}" if function else ""
        return f'  File "{file}", line {number}{within}\n    {line.strip()}'.rstrip()

    def traceback(self, error: BaseException) -> str:
        """What Python would print of an error, without the runner's own frames."""
        places, entry, reason = [], error.__traceback__, str(error)
        while entry:
            code = entry.tb_frame.f_code
            if not code.co_filename.startswith(("<penstock_", "<frozen")):
                places.append(self._place(code.co_filename, entry.tb_lineno or 1, code.co_name))
            entry = entry.tb_next
        if isinstance(error, SyntaxError) and error.filename == self.file:
            places, reason = [self._place(self.file, error.lineno or 1, "")], error.msg
        if len(places) > 20:
            places[10:-10] = [f"  [{len(places) - 20} more calls]"]
        heading = ["Traceback (most recent call last):"] if places else []
        return "\n".join([*heading, *places, f"{type(error).__name__}: {reason}".removesuffix(": ")])


def _find(path: list[str]) -> Any:
    """What a dotted name names."""
    found: Any = BEAM if path[0] == "beam" else getattr(builtins, path[0], None) or __import__(path[0])
    for depth, word in enumerate(path[1:], 2):
        if not hasattr(found, word) and hasattr(found, "__path__"):
            __import__(".".join(path[:depth]))
        found = getattr(found, word)
    return found


def _combiner(made: Any, config: dict[str, Any] | None) -> Any:
    """A function from a group's values to its result."""
    if config is not None or (isinstance(made, type) and hasattr(made, "create_accumulator")):
        made = made(**(config or {}))
    if not hasattr(made, "create_accumulator"):
        return made
    getattr(made, "setup", tuple)()

    def combine(values: list[Any]) -> Any:
        accumulator, add = made.create_accumulator(), made.add_input
        for value in values:
            accumulator = add(accumulator, value)
        return made.extract_output(accumulator)

    return combine


def check_names(function: Any, row: Any) -> None:
    """Raises for a global, or a field of `row`, that is missing and is read before the function's first branch."""
    import dis

    code = getattr(function, "__code__", None)
    if code is None or getattr(code, "co_exceptiontable", False) or hasattr(function, "__self__"):
        return
    is_row = False
    for step in dis.get_instructions(code):
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs or step.opname == "STORE_GLOBAL":
            return
        if step.opname == "LOAD_GLOBAL" and not (step.argval in function.__globals__ or step.argval in vars(builtins)):
            raise UnknownNameError(step.argval)
        if is_row and step.opname in ("LOAD_ATTR", "LOAD_METHOD") and not hasattr(row, step.argval):
            raise UnknownNameError(step.argval)
        if step.opname.startswith("STORE_FAST") and code.co_varnames[0] in step.argrepr.split(", "):
            row = None
        is_first_argument = code.co_argcount > 0 and step.argval == code.co_varnames[0]
        is_row = row is not None and step.opname.startswith("LOAD_FAST") and is_first_argument


def missing_packages(requirements: list[str]) -> list[str]:
    """The requirements whose packages are not installed. Versions are pip's to judge."""
    import re
    from importlib import metadata

    def is_installed(requirement: str) -> bool:
        file_name = requirement.partition(" @")[0].rstrip("/").rpartition("/")[2]
        name = re.split(r"-\d+\.|[^\w.-]", file_name.strip())[0]
        is_supplied = name.replace("_", "-").lower() == "apache-beam"
        return is_supplied or bool(name and any(metadata.distributions(name=name)))

    return [requirement for requirement in requirements if not is_installed(requirement)]
