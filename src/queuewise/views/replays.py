"""What a reader must know to judge a comparison of policies, in the terminal and in the report alike."""

from __future__ import annotations

from collections.abc import Iterator
from logging import INFO, WARNING

from polars import col

from queuewise.jobs import units
from queuewise.simulation.comparison import Comparison
from queuewise.simulation.selection import describe
from queuewise.simulation.utility import count_own


def caveats(comparison: Comparison) -> Iterator[tuple[int, str]]:
    """Sentences, each after its level of logging."""
    yield from ((INFO, sentence) for sentence in _assumptions(comparison))
    for policy, depth, gap in comparison.summary.select("policy", "depth_hit", "gap").iter_rows():
        if depth:
            yield (
                WARNING,
                f"{policy} hit the planning depth: more than {depth:,} jobs waited, and the later ones were out of "
                "its sight until there was room. Raise it with --depth.",
            )
        if gap:
            yield (
                WARNING,
                f"{policy} ran out of time with a gap of {units.percent(gap)}: a plan may be worth that much more. "
                "Raise --time-limit.",
            )
        elif gap is not None:
            yield INFO, f"{policy} has a gap of 0: by the estimates, no plan is worth more."


def _assumptions(comparison: Comparison) -> Iterator[str]:
    selection, workload = comparison.selection, comparison.workload
    count, reported = workload.count, comparison.summary["jobs"][0]
    of_them = f"; the figures are of the {reported:,} that the filters choose" if reported < count else ""
    yield f"Replayed {units.counted(count, 'job')} on {units.counted(selection.cpus, 'CPU')}{of_them}."
    if selection.left_out:
        yield f"Left out {units.counted(sum(selection.left_out.values()), 'job')}: {describe(selection.left_out)}."
    yield from selection.notes
    if (logged := selection.jobs.select(col("queued_seconds").filter("reported").mean()).item()) is not None:
        yield (
            f"The log's own mean wait is {units.duration(logged)}. A replay knows no user limits, reservations or "
            "outages, so compare the policies with each other."
        )
    if (own := count_own(workload.utility)) < count:
        which = f"The other {count - own:,} jobs' utility functions" if own else "Utility functions"
        yield f"{which} are generated, from seed {workload.settings.seed}. Give users' own with --utility."
    if workload.unpredicted:
        yield f"The estimate of {units.counted(workload.unpredicted, 'job')} without a prediction is the time limit."
    if "priority-easy" in comparison.starts and workload.jobs["level"].n_unique() == 1:
        yield "All jobs' queues have one priority, so priority-easy is easy. Set queue_priorities in the settings."
