"""Give jobs other numbers, which only the key's holder can work out, and which rise as the real ones do.

Replays take jobs in the order of their numbers, so that order must stay. The new numbers are cut into 256 spans of
secret sizes, and a number's first byte chooses one. That span is cut again for the second byte, and so on.
"""

from __future__ import annotations

import hashlib
import hmac

import numpy as np
import polars as pl
from numpy.typing import NDArray

_BYTES = 4
# All have 15 digits, which is more than any scheduler's, and the most that a spreadsheet keeps.
_LOWEST, _MOST_OFFSET, _SPAN = 10**14, 4 * 10**14, 5 * 10**14
# No span is so much smaller than its siblings that its numbers would have to stay as close as the real ones.
_LEAST_WEIGHT = 16


def renumbered(numbers: pl.Series, key: bytes) -> pl.Series:
    """A new number depends only on the old one and the key. One that needs over 32 bits becomes null."""
    old = numbers.filter(numbers.is_between(0, 256**_BYTES, closed="left")).unique().sort()
    values = old.to_numpy()
    offset = int.from_bytes(hmac.digest(key, b"number:offset", "sha256")) % _MOST_OFFSET
    starts, sizes = np.full(len(old), _LOWEST + offset), np.full(len(old), _SPAN)
    for level in reversed(range(_BYTES)):
        prefixes, firsts = np.unique(values >> 8 * (level + 1), return_index=True)
        digits = values >> 8 * level & 255
        for prefix, first, last in zip(prefixes, firsts, [*firsts[1:], len(old)], strict=False):
            edges = _edges(key, f"number:{level}:{prefix}", sizes[first], least=256**level)
            starts[first:last] += edges[digits[first:last]]
            sizes[first:last] = np.diff(edges)[digits[first:last]]
    return numbers.replace_strict(old, pl.Series(starts + sizes // 2), default=None, return_dtype=pl.Int64)


def _edges(key: bytes, name: str, size: int, least: int) -> NDArray[np.int64]:
    """Cut a span into 256 of at least this size. The key and the name decide how uneven they are."""
    secret = hashlib.shake_256(hmac.digest(key, name.encode(), "sha256")).digest(256)
    weights = np.append(0, np.cumsum(np.frombuffer(secret, np.uint8).astype(np.int64) + _LEAST_WEIGHT))
    spare = np.floor(weights / weights[-1] * (size - 256 * least)).astype(np.int64)
    edges: NDArray[np.int64] = spare + least * np.arange(257)
    return edges
