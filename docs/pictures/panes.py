"""Draws examples/panes.yaml in event time against processing time.

    python3 docs/pictures/panes.py target/release/penstock > docs/pictures/panes.svg

Needs PyYAML. A pane does not say when it came out, so the script is played up to each of its events in turn, and what
is new in a run is put down to that event.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

EXAMPLE = Path(__file__).parents[2] / "examples" / "panes.yaml"
ORIGIN = datetime(2026, 3, 2, 9, tzinfo=UTC)
EVENT_MINUTES, CLOCK_MINUTES = 4.5, 5.2
LEFT, BOTTOM, MINUTE_WIDTH, MINUTE_HEIGHT = 80, 440, 140, 80
INK, GRID, WATERMARK, COLD = "#24292f", "#d8dee4", "#6e7781", "#cf222e"
PANES = {"EARLY": ("early", "#9a6700"), "ON_TIME": ("on-time", "#1a7f37"), "LATE": ("late", "#8250df")}

Json = dict[str, Any]


def play(binary: Path, count: int) -> tuple[list[Json], list[Json]]:
    """The panes that the first `count` events give, and the rows that take the cold path."""
    document = yaml.safe_load(EXAMPLE.read_text())
    steps = document["pipeline"]["transforms"]
    del steps[0]["config"]["events"][count:]
    # The end of a script closes every window, and what comes out then is not the doing of an event.
    steps.insert(-2, {"type": "Filter", "config": {"keep": "NOT pane_info.is_last"}})
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "pipeline.yaml").write_text(json.dumps(document))
        run = subprocess.run([binary, "run", "pipeline.yaml"], cwd=folder, capture_output=True, text=True, check=True)
        cold = [line for path in folder.glob(".penstock/*/late/*") for line in path.read_text().splitlines()]
    return [json.loads(line) for line in run.stdout.splitlines()], [json.loads(line) for line in cold]


def minutes(time: str) -> float:
    return (datetime.fromisoformat(time) - ORIGIN).total_seconds() / 60


def across(minute: float) -> int:
    return round(LEFT + minute * MINUTE_WIDTH)


def up(minute: float) -> int:
    return round(BOTTOM - minute * MINUTE_HEIGHT)


def text(x: int, y: int, words: object, colour: str = INK, anchor: str = "middle") -> str:
    return f'<text x="{x}" y="{y}" fill="{colour}" text-anchor="{anchor}">{words}</text>'


def line(points: list[tuple[int, int]], colour: str, width: int = 1, dashes: str = "none") -> str:
    path = " ".join(f"{x},{y}" for x, y in points)
    stroke = f'stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"'
    return f'<polyline points="{path}" fill="none" {stroke}/>'


def axes() -> Iterator[str]:
    for minute in range(int(EVENT_MINUTES) + 1):
        yield line([(across(minute), BOTTOM), (across(minute), up(CLOCK_MINUTES))], GRID)
        yield text(across(minute), BOTTOM + 20, f"9:{minute:02}")
    for minute in range(int(CLOCK_MINUTES) + 1):
        yield line([(LEFT, up(minute)), (across(EVENT_MINUTES), up(minute))], GRID)
        yield text(LEFT - 10, up(minute) + 5, f"9:{minute:02}", anchor="end")
    yield text(across(EVENT_MINUTES / 2), BOTTOM + 44, "event time: when a sale happened")
    label = text(0, 0, "processing time: when it was seen")
    yield f'<g transform="translate(22 {up(CLOCK_MINUTES / 2)}) rotate(-90)">{label}</g>'


def draw_pane(pane: Json, y: int) -> Iterator[str]:
    timing, colour = PANES[pane["timing"]]
    start, end = across(minutes(pane["start"])) + 4, across(minutes(pane["end"])) - 4
    yield line([(start, y), (end, y)], colour, width=4)
    yield text(end - 4, y - 8, f"{timing} pane: {pane['amount']}", colour, anchor="end")


def draw_row(row: Json, y: int, is_cold: bool) -> Iterator[str]:
    x, colour = across(minutes(row["ts"])), COLD if is_cold else INK
    yield f'<circle cx="{x}" cy="{y}" r="11" fill="white" stroke="{colour}" stroke-width="1.5"/>'
    yield text(x, y + 5, row["amount"], colour)
    if is_cold:
        yield text(x - 18, y + 5, "too late: to the cold path", colour, anchor="end")


def story(binary: Path) -> Iterator[str]:
    events = yaml.safe_load(EXAMPLE.read_text())["pipeline"]["transforms"][0]["config"]["events"]
    y, watermark = BOTTOM, [(LEFT, BOTTOM)]
    drawn: list[Json] = []
    bars: list[str] = []
    rows: list[str] = []
    for count, event in enumerate(events, start=1):
        if "clock" in event:
            y = up(minutes(event["clock"]))
        if "watermark" in event:
            watermark += [(watermark[-1][0], y), (across(minutes(event["watermark"])), y)]
        # Until its first row, a script has no fields to total.
        if not rows and "rows" not in event:
            continue
        panes, cold = play(binary, count)
        for pane in panes:
            if pane not in drawn:
                drawn.append(pane)
                bars += draw_pane(pane, y)
        for row in event.get("rows", []):
            rows += draw_row(row, y, any(missed["ts"] == row["ts"] for missed in cold))
    x = watermark[-1][0]
    yield line([*watermark, (x, up(CLOCK_MINUTES))], WATERMARK, width=2, dashes="6 4")
    yield text(LEFT + 8, up(1.5), "watermark", WATERMARK, anchor="start")
    yield from bars + rows


def main() -> None:
    print('<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 730 500" font-family="sans-serif" font-size="14">')
    print('<rect width="730" height="500" fill="white"/>')
    print(*axes(), *story(Path(sys.argv[1]).resolve()), "</svg>", sep="\n")


if __name__ == "__main__":
    main()
