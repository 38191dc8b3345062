"""Units, and amounts in words for people."""

from __future__ import annotations

from collections.abc import Sequence

MIB, GIB = 2**20, 2**30
UNKNOWN = "\N{EN DASH}"


def number(value: float | None) -> str:
    """Three digits or more, without an exponent: 0.04, 12.5, 1,204."""
    if value is None:
        return UNKNOWN
    if isinstance(value, int) or value == 0 or abs(value) >= 99.95:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 0.995 else "<0.01" if 0 < value < 0.005 else f"{value:.2f}"


def roughly(value: float) -> str:
    """Write a large amount as people say it: 6.98 million."""
    for size, word in ((1e9, "billion"), (1e6, "million")):
        if value >= 0.9995 * size:
            return f"{float(f'{value / size:.3g}'):,g} {word}"
    return number(value)


def percent(share: float | None, exact: bool = False) -> str:
    """`exact` keeps a decimal, for shares that are compared."""
    if share is None:
        return UNKNOWN
    # Never 0% for some, or 100% for nearly all.
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.1%}" if exact or 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:.0%}"


def size(amount_bytes: float | None) -> str:
    if amount_bytes is None:
        return UNKNOWN
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if amount_bytes >= 1024**power:
            return f"{amount_bytes / 1024**power:.1f}".removesuffix(".0") + f" {unit}"
    return f"{amount_bytes:.0f} B"


def duration(seconds: float | None) -> str:
    """As Slurm writes and takes it: HH:MM:SS or D-HH:MM:SS."""
    if seconds is None:
        return UNKNOWN
    days, rest = divmod(round(seconds), 86400)
    return (f"{days}-" if days else "") + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def span(seconds: float) -> str:
    """Roughly, for an estimate: 40 s, 25 min, 3.5 h, 4.2 days."""
    for unit, length, most in (("s", 1, 100), ("min", 60, 100), ("h", 3600, 48)):
        if seconds < most * length:
            return f"{seconds / length:.{int(unit == 'h')}f}".removesuffix(".0") + f" {unit}"
    return f"{seconds / 86400:,.1f}".removesuffix(".0") + " days"


def listed(names: Sequence[str], word: str = "and") -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else "".join(names)


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"
