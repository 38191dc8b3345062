"""Keep the latest look at Slurm's queue in the store."""

from __future__ import annotations

from queuewise.readers.slurm.survey import Survey
from queuewise.store import Store
from queuewise.store.lowered import as_entries, with_asked_limits
from queuewise.store.queues import SavedQueue


def save_survey(store: Store, seen: Survey) -> None:
    """A look that lacks other users' jobs is not kept, since it would pass for the whole queue."""
    if seen.is_whole:
        store.queues.write(SavedQueue(seen.cluster, seen.seen_at, seen.jobs, seen.texts))


def with_own_limits(store: Store, seen: Survey) -> Survey:
    """Give the jobs whose limit was lowered for planning the limits that their users asked for."""
    return seen._replace(jobs=with_asked_limits(seen.jobs, as_entries(store.lowered.open_records()[0])))
