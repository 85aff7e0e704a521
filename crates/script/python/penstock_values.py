"""Rows, values of the type `any`, and the check of a result against its type."""

from __future__ import annotations

import json
from collections import namedtuple
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time, timezone
from itertools import chain
from math import isfinite

from penstock_beam import EPOCH, MICROSECOND, Row

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # A kind, and the name and type of each part.
    Type = tuple[str, list[tuple[str, "Type"]]]

# In `any`, a date or a time is its ISO text with the first digit written as an escape. That is plain text to
# whatever else reads the JSON. On its way through `json`, which would not keep the escape, it starts with MARK.
ESCAPED = '"\\u003'
MARK = "\U0010fffd"
PLAIN = frozenset({int, str, bool, type(None)})
DEEPEST = 100
# For each kind, the classes of the results that can be written as they are.
READY: dict[str, set[type]] = {
    "integer": {int},
    "number": {int, float},
    "string": {str},
    "boolean": {bool},
    "bytes": {bytes},
    "array": {list},
    "object": {dict, Row},
    "any": {int, float, str, bool, list, dict},
}

to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")).encode


def row_class(names: list[str]) -> Any:
    """A named tuple whose fields may have any names."""
    base: Any = namedtuple("Row", [f"f{place}" for place in range(len(names))])  # type: ignore[misc]

    def item(row: Any, key: Any) -> Any:
        return getattr(row, key) if isinstance(key, str) else tuple.__getitem__(row, key)

    members = {
        "__slots__": (),
        "_fields": tuple(names),
        "_asdict": lambda row: dict(zip(names, row)),
        "as_dict": lambda row: dict(zip(names, row)),
        "_replace": lambda row, **new: tuple.__new__(type(row), map(new.get, names, row)),
        "__getitem__": item,
        "__repr__": lambda row: "Row({})".format(", ".join(map("{}={!r}".format, names, row))),
    }
    fields = {name: getattr(base, f"f{place}") for place, name in enumerate(names) if not name.startswith("__")}
    return type("Row", (tuple,), {**members, **fields})


class Record(dict):  # type: ignore[type-arg]
    """An object in `any`. It may have been a dict or a row, so it can be read as either."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the row has no field {name!r}")
        return self[name]

    def _asdict(self) -> dict[str, Any]:
        return dict(self.copy())


def record_class(source: str) -> type:
    """Records for a script, in which `x.items` is a field unless the script calls it."""

    def field(name: str) -> property:
        return property(lambda record: record[name] if name in record else getattr(dict, name).__get__(record))

    read = [name for name in vars(dict) if f".{name}" in source and f".{name}(" not in source and name[0] != "_"]
    return type("Record", (Record,), {"__slots__": (), **{name: field(name) for name in read}})


def read_any(text: str, record: type) -> list[Any]:
    """The values in a JSON array."""
    has_times = ESCAPED in text
    if has_times:
        text = text.replace("\\\\", "\\u005c").replace('\\"', "\\u0022").replace(ESCAPED, f'"{MARK}{ESCAPED[1:]}')
    values: list[Any] = json.loads(text, object_hook=record)
    return [_revive(value) for value in values] if has_times else values


def _revive(value: Any) -> Any:
    if isinstance(value, list):
        return [_revive(item) for item in value]
    if isinstance(value, dict):
        return type(value)((name.removeprefix(MARK), _revive(item)) for name, item in dict.items(value))
    if not isinstance(value, str) or not value.startswith(MARK):
        return value
    text = value[1:]
    kind: Any = datetime if "T" in text else time if ":" in text else date
    try:
        return kind.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        return text


def write_any(values: list[Any]) -> bytes:
    """A JSON array of values that `plain` gave."""
    text = to_json(values)
    for digit in "0123456789" if MARK in text else "":
        text = text.replace(f'"{MARK}{digit}', ESCAPED + digit)
    return text.encode()


def plain(value: Any, depth: int = 0) -> Any:
    """A value as JSON can hold it."""
    kind = type(value)
    if kind in PLAIN or (kind is list and PLAIN.issuperset(map(type, value))):
        return value
    if isinstance(value, float):
        return float(value) if isfinite(value) else None
    if depth > DEEPEST:
        raise ValueError(f"the result is nested more than {DEEPEST} deep")
    if kind is list or kind is tuple:
        return [plain(item, depth + 1) for item in value]
    members = _members(value)
    if members is not None:
        return {_key(key): plain(item, depth + 1) for key, item in members}
    return plain(_simpler(value), depth + 1)


def _members(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, dict):
        return dict.items(value)
    if hasattr(value, "_asdict"):
        return value._asdict().items()  # type: ignore[no-any-return]
    if hasattr(value, "__dataclass_fields__"):
        return [(name, getattr(value, name)) for name in value.__dataclass_fields__]
    return value.items() if isinstance(value, Mapping) else None


def _key(key: Any) -> str:
    key = key if type(key) is str else plain(key)
    return key.removeprefix(MARK) if isinstance(key, str) else to_json(key)


def _simpler(value: Any) -> Any:
    if isinstance(value, (date, time)):
        return MARK + value.isoformat().replace("+00:00", "Z")
    if isinstance(value, (bytes, bytearray, memoryview)):
        from binascii import b2a_base64

        return b2a_base64(value, newline=False).decode()
    if isinstance(value, (int, str)):
        return int(value) if isinstance(value, int) else str.__str__(value)
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=None if len(set(map(type, value))) == 1 else repr)
    if hasattr(value, "to_utc_datetime"):
        return value.to_utc_datetime(has_tz=True)
    # NumPy's values, lengths of time, and decimals and fractions.
    for method in ("tolist", "total_seconds", "__float__"):
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, Iterable):
        return list(value)
    if type(value).__module__ == "uuid":
        return str(value)
    raise TypeError(f"a field can't hold {value!r:.100}: return numbers, text, times, lists, dicts or rows")


def are_ready(values: list[Any], of: Type, depth: int = 0) -> bool:
    """Whether results can be written with no `conform`. It looks at a level at a time, which is many times faster."""
    kind, parts = of
    classes = set(map(type, values)) - {type(None)}
    if not classes <= READY.get(kind, set()) or depth > 4:
        return False
    if kind == "object":
        rows = [as_fields(row) for row in values if row is not None]
        return all(are_ready([row.get(name) for row in rows], part, depth + 1) for name, part in parts)
    if list not in classes and dict not in classes:
        return True
    containers = [value.values() if type(value) is dict else value for value in values if type(value) in (list, dict)]
    return are_ready(list(chain.from_iterable(containers)), parts[0][1] if parts else of, depth + 1)


def as_fields(row: Any) -> Any:
    """A dict or a `Row`, as a dict."""
    return row.__dict__ if type(row) is Row else row


def conform(value: Any, to: Type) -> Any:
    """A result as `penstock_wire` takes it for its type. It raises if the result is of another."""
    kind, parts = to
    if value is None or kind == "any":
        return plain(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if kind == "array" and isinstance(value, Iterable) and not isinstance(value, (str, bytes, Mapping)):
        return [conform(item, parts[0][1]) for item in value]
    if kind in ("object", "map") and (members := _members(value)) is not None:
        if kind == "map":
            entry = parts[0][1][1]
            return [{name: conform(half, part) for (name, part), half in zip(entry, pair)} for pair in members]
        fields = dict(members)
        return {name: conform(fields.get(name), part) for name, part in parts}
    return _conform_scalar(value, kind)


def _conform_scalar(value: Any, kind: str) -> Any:
    if kind in ("integer", "unsigned") and isinstance(value, int):
        if not (-(2**63) <= value < 2**63 if kind == "integer" else 0 <= value < 2**64):
            raise OverflowError("integer overflow: the result does not fit in 64 bits")
        return int(value)
    if kind == "number" and isinstance(value, (int, float)):
        return float(value)
    if kind == "boolean" and isinstance(value, bool):
        return value
    if kind == "decimal" or (kind == "string" and isinstance(value, str)):
        return (str.__str__(value) if kind == "string" else format(value, "f")).encode().decode()
    if kind == "bytes" and isinstance(value, (bytes, bytearray)):
        return bytes(value)
    if kind in ("timestamp", "date") and isinstance(value, str):
        value = (datetime if kind == "timestamp" else date).fromisoformat(value.replace("Z", "+00:00"))
    if kind == "timestamp" and isinstance(value, datetime):
        return (value.replace(tzinfo=value.tzinfo or timezone.utc) - EPOCH) // MICROSECOND
    if kind == "date" and isinstance(value, date):
        return value.toordinal() - EPOCH.toordinal()
    raise TypeError(f"{value!r:.100} violates schema: it is not of the type {kind}")
