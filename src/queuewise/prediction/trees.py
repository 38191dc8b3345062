"""Apply LightGBM's trees. For one job, its own `predict` spends ten times as long on preparing as on the trees."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from queuewise.compiling import EntryPoint, Numbers, compiled
from queuewise.prediction.features import IS_LOG_SHARE, Known, places

# A leaf has no feature, and its number is its value. A split's left child is the next node.
_NODE = np.dtype(
    [
        ("number", np.float64),
        ("right", np.int32),
        ("feature", np.int16),
        ("unknown_left", np.bool_),
        ("is_time", np.bool_),
    ],
    True,
)
_LEAF = -1
# From a limit of a day down to one second, these lie about 1% apart.
_POINTS = 1024
_BRANCH = np.dtype([("place", np.int64), ("first", np.int64), ("stop", np.int64)])
# Log-odds within this of 0 count as partly either way, so that a near tie cannot make the answer jump.
_NEAR_TIE = 0.3


class Trees:
    def __init__(self, dump: Mapping[str, Any]) -> None:
        """From a booster's `dump_model()`."""
        columns, nodes = places(tuple(dump["feature_names"])), list[tuple[float, int, int, bool, bool]]()

        def add(node: Mapping[str, Any]) -> int:
            place = len(nodes)
            nodes.append((node.get("leaf_value", 0), 0, _LEAF, False, False))
            if "threshold" in node:
                # Where training met no unknown value, LightGBM takes one for 0.
                unknown_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
                add(node["left_child"])
                column, right = columns[node["split_feature"]], add(node["right_child"])
                nodes[place] = (node["threshold"], right, column, unknown_left, IS_LOG_SHARE[column])
            return place

        self._roots = np.array([add(tree["tree_structure"]) for tree in dump["tree_info"]])
        self._nodes = np.array(nodes, _NODE)

    def sums(self, features: NDArray[np.float32]) -> Numbers:
        sums = np.zeros(len(features))
        _compiled_walk()(self._nodes, self._roots, np.ascontiguousarray(features), sums)
        return sums

    def medians(self, known: Known) -> Numbers:
        """Find the log share of its limit that each job is as likely to outlast as not.

        The trees must give the log-odds that a job outlasts the point which its features are `seen_from`.
        """
        steps = np.fmax(-known["request.least_share"], 1e-6, dtype=np.float64) / _POINTS
        points, branches = np.zeros(len(known)), np.empty(_POINTS, _BRANCH)
        features = np.ascontiguousarray(known.values)
        _compiled_count()(self._nodes, self._roots, features, steps, branches, np.empty(_POINTS + 1), points)
        return -steps * points


@EntryPoint
def _walk(nodes: Any, roots: Any, features: Any, sums: Numbers) -> None:
    for job in range(len(features)):
        for place in roots:
            while nodes[place].feature != _LEAF:
                node = nodes[place]
                value = features[job, node.feature]
                place = place + 1 if value <= node.number or (node.unknown_left and np.isnan(value)) else node.right
            sums[job] += nodes[place].number


@EntryPoint
def _count_unreached(
    nodes: Any, roots: Any, features: Any, steps: Numbers, branches: Any, changes: Numbers, points: Numbers
) -> None:
    """Count the points that a job will probably not reach. They lie a step apart, from its limit downwards."""
    for job in range(len(features)):
        for point in range(len(changes)):
            changes[point] = 0
        for root in roots:
            _add_tree(nodes, root, features[job], steps[job], branches, changes)
        odds, unreached = 0.0, 0.0
        for point in range(_POINTS):
            odds += changes[point]
            unreached += min(max(0.5 - odds * (0.5 / _NEAR_TIE), 0.0), 1.0)
        points[job] = unreached


@compiled
def _add_tree(nodes: Any, root: int, features: Any, step: float, branches: Any, changes: Numbers) -> None:
    """Walk a tree for all points at once, and note by how much its value changes from each point to the next."""
    place, first, stop, waiting = root, 0, _POINTS, 0
    while True:
        node = nodes[place]
        if node.feature == _LEAF:
            changes[first] += node.number
            changes[stop] -= node.number
            if not waiting:
                return
            waiting -= 1
            place, first, stop = branches[waiting].place, branches[waiting].first, branches[waiting].stop
            continue
        split = _first_to_the_right(node, features[node.feature], step)
        if split <= first:
            place = node.right
            continue
        if split < stop:
            branches[waiting].place, branches[waiting].first, branches[waiting].stop = node.right, split, stop
            waiting, stop = waiting + 1, split
        place += 1


@compiled
def _first_to_the_right(node: Any, value: float, step: float) -> int:
    """A length of time looks one step longer from each point than from the one before."""
    if np.isnan(value):
        return _POINTS if node.unknown_left else 0
    if node.is_time:
        return int(min(max((node.number - value) / step + 0.5, 0.0), _POINTS))
    return _POINTS if value <= node.number else 0


@cache
def _compiled_count() -> Callable[[Any, Any, Any, Numbers, Any, Numbers, Numbers], None]:
    trees, job, numbers = (np.zeros(1, _NODE), np.zeros(1, np.int64)), np.zeros((1, 1), np.float32), np.zeros(1)
    return _count_unreached.compiled_for(*trees, job, numbers, np.zeros(1, _BRANCH), numbers, numbers)


@cache
def _compiled_walk() -> Callable[[Any, Any, Any, Numbers], None]:
    return _walk.compiled_for(np.zeros(1, _NODE), np.zeros(1, np.int64), np.zeros((1, 1), np.float32), np.zeros(1))
