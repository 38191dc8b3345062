"""A job's use over time in the terminal: a sparkline for each node or GPU, with its mean and its peak."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from rich.console import Console, ConsoleOptions, RenderableType
from rich.text import Text

from queuewise.series.use import GPU_MEMORY, MEMORY
from queuewise.views.curves import METRICS, Curve, Panel, UseOverTime
from queuewise.views.escapes import printable
from queuewise.views.terminal import plain

_BLOCKS, _ASCII_BLOCKS = "▁▂▃▄▅▆▇█", "_.:-=+*#"
_WIDTH, _FIGURE_WIDTH, _MOST_LABEL_WIDTH, _FEWEST_CELLS = 80, 10, 26, 8


@dataclass(frozen=True)
class Sparklines:
    """Rich hands it the console, whose width and encoding it keeps to."""

    title: str
    use: UseOverTime

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        panels, blocks = self.use.panels, _ASCII_BLOCKS if options.ascii_only else _BLOCKS
        labels = [label for panel in panels for label in (panel.lacking, *(line.label for line in panel.lines))]
        indent = min(max(plain(label).cell_len for label in labels), _MOST_LABEL_WIDTH) + 4
        cells = max(min(options.max_width, _WIDTH) - indent - 3 * _FIGURE_WIDTH, _FEWEST_CELLS)
        yield plain(self.title, "bold")
        yield plain(self.use.lead, "dim")
        for panel in panels:
            headings = _figures("Mean", "Peak", "Of") if panel is panels[0] else ""
            yield Text.assemble(METRICS[panel.metric].title.ljust(indent + cells if headings else 0), (headings, "dim"))
            yield from _lines(panel, indent, cells, blocks)
        yield from map(plain, [*self.use.notes, ""])


def _lines(panel: Panel, indent: int, cells: int, blocks: str) -> Iterator[Text]:
    write = METRICS[panel.metric].write
    for line in panel.lines:
        points = _resampled(line.curve, cells, keep_peaks=panel.metric in (MEMORY, GPU_MEMORY))
        levels = (None if point is None else int(max(point, 0) / panel.top * len(blocks)) for point in points)
        spark = "".join(" " if level is None else blocks[min(level, len(blocks) - 1)] for level in levels)
        capacity = write(int(line.capacity) if line.capacity % 1 == 0 else line.capacity) if line.capacity else ""
        figures = _figures(write(line.mean), write(line.peak), capacity)
        yield Text.assemble(_label(line.label, indent), (spark, "blue"), figures)
    if panel.lacking:
        yield Text.assemble(_label(panel.lacking, indent), ("no data", "yellow"))


def _resampled(curve: Curve, cells: int, keep_peaks: bool) -> Iterator[float | None]:
    """A cell is a gap if at least half of its points are."""
    for cell in range(cells):
        first = cell * len(curve) // cells
        points = curve[first : max(first + 1, (cell + 1) * len(curve) // cells)]
        known = [point for point in points if point is not None]
        yield None if 2 * len(known) <= len(points) else max(known) if keep_peaks else fmean(known)


def _label(label: str, width: int) -> Text:
    """Nodes and GPUs differ at the end of their names, so a long one loses its middle."""
    label, room = printable(label), width - 4
    text = Text("  " + (label if len(label) <= room else f"{label[:7]}..{label[9 - room :]}"))
    text.truncate(width - 2, pad=True)
    return text.append("  ")


def _figures(*texts: str) -> str:
    return "".join(text.rjust(_FIGURE_WIDTH) for text in texts)
