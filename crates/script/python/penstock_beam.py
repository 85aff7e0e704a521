"""The part of Apache Beam's API that scripts in a YAML pipeline use, so that Beam need not be installed."""

from __future__ import annotations

import sys
from datetime import datetime, timedelta, timezone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
MICROSECOND = timedelta(microseconds=1)


class Row:
    """Named values."""

    def __init__(self, /, **fields: Any) -> None:
        self.__dict__.update(fields)

    def as_dict(self) -> dict[str, Any]:
        return dict(self.__dict__)

    _asdict = as_dict

    @property
    def _fields(self) -> tuple[str, ...]:
        return tuple(self.__dict__)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.__dict__.values())

    def __eq__(self, other: object) -> bool:
        return hasattr(other, "_asdict") and self.__dict__ == other._asdict()

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return "Row({})".format(", ".join(f"{name}={value!r}" for name, value in self.__dict__.items()))


class Timestamp(datetime):
    """An instant: a `datetime` in UTC that also has the methods of Beam's `Timestamp`."""

    def __new__(cls, *parts: Any, seconds: float = 0, micros: int = 0, **named: Any) -> Timestamp:
        is_datetime = len(parts) > 2 or named or (parts and isinstance(parts[0], bytes))
        if is_datetime:
            return super().__new__(cls, *parts, **named)
        return START + timedelta(0, *parts) + timedelta(0, seconds, micros)

    @classmethod
    def of(cls, value: float | datetime) -> Timestamp:
        return START + (value - EPOCH) if isinstance(value, datetime) else cls(value)

    from_utc_datetime = of

    @classmethod
    def from_rfc3339(cls, text: str) -> Timestamp:
        return cls.of(datetime.fromisoformat(text.replace("Z", "+00:00")))

    @property
    def micros(self) -> int:
        return -(EPOCH - self) // MICROSECOND

    def seconds(self) -> int:
        return self.micros // 1_000_000

    def to_utc_datetime(self, has_tz: bool = False) -> datetime:
        return (EPOCH + self.micros * MICROSECOND).replace(tzinfo=timezone.utc if has_tz else None)

    def to_rfc3339(self) -> str:
        return self.to_utc_datetime().isoformat() + "Z"

    __float__ = datetime.timestamp
    __int__ = seconds


START = Timestamp(1970, 1, 1, tzinfo=timezone.utc)


class CombineFn:
    """The base of combiners. This one gathers its inputs in a list."""

    def setup(self) -> None:
        """Called before the first group."""

    def create_accumulator(self) -> Any:
        return []

    def add_input(self, accumulator: Any, element: Any) -> Any:
        accumulator.append(element)
        return accumulator

    def add_inputs(self, accumulator: Any, elements: Iterable[Any]) -> Any:
        for element in elements:
            accumulator = self.add_input(accumulator, element)
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        return [element for accumulator in accumulators for element in accumulator]

    def extract_output(self, accumulator: Any) -> Any:
        return accumulator


class TopCombineFn(CombineFn):
    """The `n` largest values, descending, or with `reverse` the smallest, ascending."""

    def __init__(self, n: int, key: Callable[[Any], Any] | None = None, reverse: bool = False) -> None:
        self.n, self.key, self.reverse = n, key, reverse

    def extract_output(self, accumulator: Any) -> Any:
        return sorted(accumulator, key=self.key, reverse=not self.reverse)[: self.n]


class Largest(TopCombineFn):
    """The `n` largest values."""


class Smallest(TopCombineFn):
    """The `n` smallest values."""

    def __init__(self, n: int) -> None:
        super().__init__(n, reverse=True)


class SampleCombineFn(CombineFn):
    """`n` values drawn at random."""

    def __init__(self, n: int) -> None:
        self.n = n

    def extract_output(self, accumulator: Any) -> Any:
        import random

        return random.sample(accumulator, min(self.n, len(accumulator)))


def _reading(read: Callable[[list[Any]], Any]) -> type:
    return type("CombineFn", (CombineFn,), {"extract_output": staticmethod(read)})


COMBINERS = {
    "CountCombineFn": _reading(len),
    "MeanCombineFn": _reading(lambda values: sum(values) / len(values) if values else float("nan")),
    "ToListCombineFn": _reading(list),
    "ToSetCombineFn": _reading(set),
    "ToDictCombineFn": _reading(dict),
    "ConcatListCombineFn": _reading(lambda lists: [item for items in lists for item in items]),
    **{combiner.__name__: combiner for combiner in (TopCombineFn, Largest, Smallest, SampleCombineFn)},
}

CONTENTS: dict[str, dict[str, Any]] = {
    "apache_beam": {"Row": Row, "CombineFn": CombineFn},
    "apache_beam.pvalue": {"Row": Row},
    "apache_beam.combiners": COMBINERS,
    "apache_beam.transforms": {"CombineFn": CombineFn},
    "apache_beam.transforms.core": {"CombineFn": CombineFn},
    "apache_beam.transforms.combiners": COMBINERS,
    "apache_beam.utils": {},
    "apache_beam.utils.timestamp": {"Timestamp": Timestamp},
}


def supply() -> Any:
    """Makes the package `beam`. Unless the real one is installed, `import apache_beam` gives it too."""
    modules = {name: type(sys)(name) for name in CONTENTS}
    for name, module in modules.items():
        vars(module).update(CONTENTS[name], __path__=[])
        parent, _, own_name = name.rpartition(".")
        if parent:
            setattr(modules[parent], own_name, module)
    if not any(finder.find_spec("apache_beam", None) for finder in sys.meta_path):
        sys.modules.update(modules)
    return modules["apache_beam"]
