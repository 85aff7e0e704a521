"""Columns as Penstock writes and reads them; `wire.rs` is the other half, and gives the layout."""

from __future__ import annotations

from array import array
from datetime import date
from itertools import accumulate, chain, repeat

from penstock_beam import EPOCH, MICROSECOND, START
from penstock_values import as_fields, read_any, row_class, write_any

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

    from penstock_values import Type

    Parts = Iterator[memoryview]
    Reader = Callable[[Parts, int], list[Any]]

FORMATS: dict[str, Any] = {"integer": "q", "unsigned": "Q", "number": "d", "timestamp": "q", "date": "q"}
# What stands in a null's place.
BLANKS = {"string": "", "decimal": "", "bytes": b"", "array": (), "map": (), "object": {}}
# Python's times end with the years 1 and 9999, and the global window does not.
FIRST_MICRO, LAST_MICRO, DAY = -62_135_596_800_000_000, 253_402_300_799_999_999, 86_400_000_000


def split(message: bytes) -> Parts:
    """The parts of a message."""
    view, start = memoryview(message), 0
    while start < len(view):
        end = start + 8 + int.from_bytes(view[start : start + 8], "little")
        yield view[start + 8 : end]
        start = end


def join(parts: Iterable[bytes]) -> bytes:
    """A message of these parts."""
    return b"".join(chain.from_iterable((len(part).to_bytes(8, "little"), part) for part in parts))


def _cut(whole: Any, lengths: memoryview) -> list[Any]:
    ends = list(accumulate(lengths.cast("q")))
    return [whole[start:end] for start, end in zip([0, *ends], ends)]


def _texts(parts: Parts, rows: int) -> list[Any]:
    lengths, data = next(parts), next(parts)
    return [str(text, "utf-8") for text in _cut(data, lengths)] if lengths else str(data, "utf-8").split("\0")[:rows]


def _decimals(parts: Parts, rows: int) -> list[Any]:
    from decimal import Decimal

    return [Decimal(text or 0) for text in _texts(parts, rows)]


def _bytes(parts: Parts, rows: int) -> list[Any]:
    lengths = next(parts)
    return _cut(bytes(next(parts)), lengths)


def _timestamps(parts: Parts, rows: int) -> list[Any]:
    return [START + MICROSECOND * min(max(micros, FIRST_MICRO), LAST_MICRO) for micros in next(parts).cast("q")]


def _dates(parts: Parts, rows: int) -> list[Any]:
    first, last, epoch = FIRST_MICRO // DAY, LAST_MICRO // DAY, EPOCH.toordinal()
    return [date.fromordinal(epoch + min(max(days, first), last)) for days in next(parts).cast("q")]


READERS = {"string": _texts, "decimal": _decimals, "bytes": _bytes, "timestamp": _timestamps, "date": _dates}


def reader(of: Type, record: type) -> Reader:
    """What reads a column of a type."""
    kind, named_parts = of
    children = [reader(part, record) for _, part in named_parts]
    row = row_class([name for name, _ in named_parts]) if kind == "object" else tuple

    def values(parts: Parts, rows: int) -> list[Any]:
        if kind in READERS:
            return READERS[kind](parts, rows)
        if kind == "object":
            columns = [child(parts, rows) for child in children]
            return list(map(tuple.__new__, repeat(row), zip(*columns) if columns else repeat((), rows)))
        if kind in ("array", "map"):
            lengths = next(parts)
            lists = _cut(children[0](parts, sum(lengths.cast("q"))), lengths)
            return lists if kind == "array" else [dict(map(tuple, entries)) for entries in lists]
        if kind == "any":
            return read_any(f"[{str(next(parts)[:-1], 'utf-8')}]", record)
        return next(parts).cast(FORMATS.get(kind, "?")).tolist()

    def read(parts: Parts, rows: int) -> list[Any]:
        nulls, column = next(parts).cast("q"), values(parts, rows)
        for place in nulls:
            column[place] = None
        return column

    return read


def _counts(counts: Iterable[int]) -> bytes:
    return array("q", list(counts)).tobytes()


def write(column: list[Any], of: Type) -> Iterator[bytes]:
    """The parts of a column whose values are ready, or are as `conform` gives them."""
    kind, named_parts = of
    nulls = [] if kind == "any" else [place for place, value in enumerate(column) if value is None]
    yield _counts(nulls)
    if nulls:
        blank = BLANKS.get(kind, 0)
        column = [blank if value is None else value for value in column]
    if kind in FORMATS:
        yield array(FORMATS[kind], column).tobytes()
    elif kind == "boolean":
        yield bytes(column)
    elif kind == "any":
        yield write_any(column)
    elif kind == "object":
        rows = list(map(as_fields, column))
        for name, part in named_parts:
            yield from write([row.get(name) for row in rows], part)
    elif kind in ("array", "map"):
        yield _counts(map(len, column))
        yield from write(list(chain.from_iterable(column)), named_parts[0][1])
    elif kind != "bytes" and (text := "".join(column)).isascii():
        yield from (_counts(map(len, column)), text.encode())
    else:
        pieces = column if kind == "bytes" else list(map(str.encode, column))
        yield from (_counts(map(len, pieces)), b"".join(pieces))
