"""The plan that is worth the most, from a time-indexed integer program.

A variable for each job and second would be too many. So time is cut into cells, a job's variable says in which cell it
starts, and it is taken to start as early in that cell, and to hold its CPUs as briefly, as it possibly could. No real
plan is worth more than that program's best, and its order of starts gives a real plan. Cells are then cut where its
jobs end, until the two agree or the time is up.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from queuewise.compiling import Integers, Numbers
from queuewise.simulation.kernel.heap import NEVER
from queuewise.simulation.kernel.profile import Profile, empty_profile
from queuewise.simulation.utility import Utility, values

_CLOSE_ENOUGH = 1e-6
_POLISHING_SHARE = 0.25


class Plan(NamedTuple):
    starts: Integers
    worth: float


@dataclass(frozen=True)
class Problem:
    """Each array has an entry for each of `jobs`."""

    jobs: Integers
    arrival: Integers
    cpus: Integers
    seconds: Integers
    utility: Utility
    base: Profile
    """What is not reserved for other jobs."""

    @property
    def release(self) -> Integers:
        return np.maximum(self.arrival, int(self.base.times[0]))

    def worth(self, which: Integers, starts: Integers) -> Numbers:
        return values(self.utility, self.jobs[which], starts + self.seconds[which] - self.arrival[which])

    def plan(self, order: Sequence[int] | Integers) -> Plan:
        """Give each job its earliest slot in turn."""
        profile = empty_profile(len(self.jobs) + self.base.state.steps, 0)
        profile.copy_from(self.base)
        starts, release = np.zeros_like(self.jobs), self.release
        for index in order:
            starts[index] = reserve_from(profile, release[index], self.cpus[index], self.seconds[index])
        return Plan(starts, float(self.worth(np.arange(len(starts)), starts).sum()))


def reserve_from(profile: Profile, release: int, cpus: int, seconds: int) -> int:
    step = profile.split(profile.step_at(release), release)
    start = Profile(profile.times[step:], profile.free[step:], profile.state).earliest(cpus, seconds, NEVER)
    profile.change(start, start + seconds, -cpus)
    return start


def solve(problem: Problem, best: Plan, seconds: float, stopped: Callable[[], bool]) -> tuple[Plan, float]:
    """A plan at least as good as this one, and the most that any can be worth."""
    until = time.monotonic() + seconds * (1 - _POLISHING_SHARE)
    release, base = problem.release, problem.base.times[: problem.base.state.steps]
    bound = float(problem.worth(np.arange(len(release)), release).sum())
    horizon = max(base[-1], release.max()) + problem.seconds.sum()
    cuts = np.unique(np.concatenate([base, release, best.starts, best.starts + problem.seconds, [horizon]]))
    while best.worth < bound * (1 - _CLOSE_ENOUGH) and (left := until - time.monotonic()) > 0 and not stopped():
        starts, most = _solve_in_cells(problem, cuts, best, left, stopped)
        bound = min(bound, most)
        if starts is None:
            break
        for ties in (problem.seconds, -problem.cpus):
            best = max(best, problem.plan(np.lexsort((ties, starts))), key=lambda plan: plan.worth)
        finer = np.union1d(cuts, (starts + problem.seconds)[starts < NEVER])
        if len(finer) == len(cuts):
            break
        cuts = finer
    until += seconds * _POLISHING_SHARE
    best = _polish(problem, best, bound * (1 - _CLOSE_ENOUGH), lambda: stopped() or time.monotonic() > until)
    return best, max(bound, best.worth)


def _polish(problem: Problem, best: Plan, enough: float, stopped: Callable[[], bool]) -> Plan:
    """The solver spends its time on the bound. Where it gave up, moving jobs about often finds a better plan."""
    random, count = np.random.default_rng(0), len(problem.jobs)
    order, worth, idle = np.argsort(best.starts, kind="stable"), best.worth, 0
    while best.worth < enough and not stopped():
        if idle > 2 * count**2:
            order, worth, idle = random.permutation(count), 0.0, 0
        one, other = random.integers(count, size=2)
        moved = np.insert(np.delete(order, one), other, order[one])
        plan = problem.plan(moved)
        idle = 0 if plan.worth > worth else idle + 1
        if plan.worth >= worth:
            order, worth = moved, plan.worth
        best = plan if plan.worth > best.worth else best
    return best


def _solve_in_cells(
    problem: Problem, cuts: Integers, known: Plan, seconds: float, stopped: Callable[[], bool]
) -> tuple[Integers | None, float]:
    """Each job's start, which is NEVER for one that is given up; and a bound on the worth."""
    import highspy

    count, cells = len(problem.jobs), len(cuts)
    which, cell = np.nonzero(problem.release[:, None] <= cuts)
    worth = problem.worth(which, cuts[cell])
    which, cell, worth = which[worth > 0], cell[worth > 0], worth[worth > 0]
    # A job surely runs in the last second of each cell from its first up to the one in which it could end.
    end_cell = np.searchsorted(cuts, cuts[cell] + problem.seconds[which], "right") - 1
    held = np.where(end_cell > cell, problem.cpus[which], 0)
    steps = np.searchsorted(problem.base.times[: problem.base.state.steps], cuts, "right") - 1
    unit = worth.max()

    # A row for each job, which starts at most once; then for each cell: used = used before + starting - ending.
    solver = highspy.Highs()  # type: ignore[no-untyped-call]
    solver.silent()
    for name, value in {"time_limit": seconds, "mip_rel_gap": _CLOSE_ENOUGH / 2, "threads": 1}.items():
        solver.setOptionValue(name, value)
    upper = np.concatenate([np.ones(count), np.zeros(cells)])
    solver.addRows(count + cells, np.zeros(count + cells), upper, 0, [], [], [])
    rows = np.stack([which, count + cell, count + np.maximum(end_cell, (cell + 1) % cells)], axis=1)
    _add_columns(solver, -worth / unit, np.ones(len(worth)), rows, np.stack([np.ones(len(held)), held, -held], axis=1))
    solver.changeColsIntegrality(len(worth), np.arange(len(worth)), np.full(len(worth), highspy.HighsVarType.kInteger))
    rows = count + np.stack([np.arange(cells - 1), np.arange(1, cells)], axis=1)
    _add_columns(solver, np.zeros(cells - 1), problem.base.free[steps[:-1]], rows, np.tile([-1, 1], (cells - 1, 1)))
    known_cell = np.searchsorted(cuts, known.starts, "right") - 1
    solver.setSolution(len(worth), np.arange(len(worth), dtype=np.int32), (known_cell[which] == cell).astype(float))
    solver.cbMipInterrupt.subscribe(lambda event: event.interrupt(stopped()))
    solver.run()

    bound = -solver.getInfo().mip_dual_bound * unit
    if not (solution := solver.getSolution()).value_valid:
        return None, np.inf
    taken = np.array(solution.col_value[: len(worth)]) > 0.5
    starts = np.full(count, NEVER)
    starts[which[taken]] = cuts[cell[taken]]
    return starts, bound


def _add_columns(solver: Any, costs: Numbers, upper: NDArray[Any], rows: Integers, entries: NDArray[Any]) -> None:
    count, each = rows.shape
    solver.addCols(
        count, costs, np.zeros(count), upper, rows.size, np.arange(count) * each, rows.ravel(), entries.ravel()
    )
