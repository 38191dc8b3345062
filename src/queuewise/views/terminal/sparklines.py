"""A job's use over time in the terminal: a sparkline for each node or GPU, with its mean and its peak."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from queuewise.series.use import GPU_MEMORY, GPU_POWER, MEMORY
from queuewise.views.curves import METRICS, Curve, Line, Panel, UseOverTime
from queuewise.views.escapes import printable
from queuewise.views.terminal import plain

_BLOCKS, _ASCII_BLOCKS = "▁▂▃▄▅▆▇█", "_.:-=+*#"
_WIDTH, _MOST_LABEL_WIDTH, _FEWEST_CELLS = 80, 26, 16
_HEADINGS, _FIGURE_WIDTH = ("Mean", "Peak", "Of"), 10
# The lowest block is kept for less than this share of the scale, so that idle differs from slow.
_NOTHING = 0.005


@dataclass(frozen=True)
class Sparklines:
    """Rich hands it the console, whose width and encoding it keeps to."""

    title: str
    use: UseOverTime

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        # Power mostly repeats the utilization, and would make the card half as long again.
        panels = [panel for panel in self.use.panels if panel.metric != GPU_POWER] or self.use.panels
        blocks, width = _ASCII_BLOCKS if options.ascii_only else _BLOCKS, min(options.max_width, _WIDTH)
        labels = [label for panel in panels for label in (panel.lacking, *(line.label for line in panel.lines))]
        indent = min(max(plain(label).cell_len for label in labels), _MOST_LABEL_WIDTH) + 4
        cells = width - indent - len(_HEADINGS) * _FIGURE_WIDTH
        yield plain(self.title, "bold")
        yield plain(self.use.lead, "dim")
        for panel in panels:
            title = METRICS[panel.metric].title
            if cells < _FEWEST_CELLS:
                yield from _stacked(panel, width, blocks)
                continue
            headings = _in_columns(*_HEADINGS) if panel is panels[0] else ""
            yield Text.assemble(title.ljust(indent + cells) if headings else title, (headings, "dim"))
            for line in panel.lines:
                figures = _in_columns(*_figures(panel, line))
                yield Text.assemble(_label(line.label, indent), _spark(panel, line, cells, blocks), figures)
            if panel.lacking:
                yield Text.assemble(_label(panel.lacking, indent), ("no data", "yellow"))
        yield from map(plain, [*self.use.notes, ""])


def _stacked(panel: Panel, width: int, blocks: str) -> Iterator[Text]:
    """In a narrow terminal, each sparkline has a line to itself, below its figures."""
    yield Text(METRICS[panel.metric].title)
    for line in panel.lines:
        mean, peak, capacity = _figures(panel, line)
        yield plain(f"  {line.label}: mean {mean}, peak {peak}" + (f" of {capacity}" if capacity else ""))
        yield Text.assemble("  ", _spark(panel, line, max(width - 2, 1), blocks))
    if panel.lacking:
        yield Text.assemble(f"  {panel.lacking}: ", ("no data", "yellow"))


def _spark(panel: Panel, line: Line, cells: int, blocks: str) -> Text:
    def block(point: float | None) -> str:
        if point is None:
            return " "
        if (share := point / panel.top) < _NOTHING:
            return blocks[0]
        return blocks[min(max(int(share * len(blocks)), 1), len(blocks) - 1)]

    points = _resampled(line.curve, cells, keep_peaks=panel.metric in (MEMORY, GPU_MEMORY))
    return Text("".join(map(block, points)), "blue")


def _resampled(curve: Curve, cells: int, keep_peaks: bool) -> Iterator[float | None]:
    """A cell is a gap if more than half of its points are."""
    for cell in range(cells):
        first = cell * len(curve) // cells
        points = curve[first : max(first + 1, (cell + 1) * len(curve) // cells)]
        known = [point for point in points if point is not None]
        if not known or 2 * len(known) < len(points):
            yield None
        else:
            yield max(known) if keep_peaks else sum(known) / len(known)


def _label(label: str, width: int) -> Text:
    """Nodes and GPUs differ at the end of their names, so a long one loses its middle."""
    label, room = printable(label), width - 4
    text = Text("  " + (label if len(label) <= room else f"{label[:7]}..{label[9 - room :]}"))
    text.truncate(width - 2, pad=True)
    return text.append("  ")


def _figures(panel: Panel, line: Line) -> tuple[str, str, str]:
    write = METRICS[panel.metric].write
    capacity = write(int(line.capacity) if line.capacity % 1 == 0 else line.capacity) if line.capacity else ""
    return write(line.mean), write(line.peak), capacity


def _in_columns(*texts: str) -> str:
    return "".join(text.rjust(_FIGURE_WIDTH) for text in texts)
