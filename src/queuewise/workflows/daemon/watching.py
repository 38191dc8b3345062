"""The daemon's looks at Slurm's queue. Pages and predictions work from these, and never ask Slurm themselves."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from polars import col

from queuewise.readers.slurm.commands import Slurm
from queuewise.readers.slurm.survey import Survey, in_full, survey
from queuewise.store import Store
from queuewise.workflows.prediction.polling import slurm_of
from queuewise.workflows.storing.surveying import save_survey, with_own_limits

# A look takes at most six commands. The settings and the QOS take two more, and seldom change.
_LOOKS_FOR_THE_SETTINGS = 3


class QueueWatch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._slurm: Slurm | None = None
        self._looks = 0

    @property
    def has_seen(self) -> bool:
        return self._looks > 0

    def look(self, cluster: str | None) -> Survey:
        """Look at this machine's Slurm, which must be this cluster if one is named."""
        if self._slurm is None or cluster not in (None, self._slurm.cluster_name()):
            self._slurm = slurm_of(cluster)
        elif self._looks % _LOOKS_FOR_THE_SETTINGS == 0:
            self._slurm = replace(self._slurm)
        # `slurm_of` has made sure of the right to see all jobs.
        seen = in_full(self._slurm, survey(self._slurm, sees_all=True))
        self._looks += 1
        return with_own_limits(self._store, seen)

    def save(self, seen: Survey) -> None:
        if self._store.exists():
            save_survey(self._store, seen)


def start_estimates(seen: Survey) -> Iterator[tuple[int, int, int]]:
    """Give the number, submit second and expected start of each waiting job that Slurm has planned."""
    planned = seen.jobs.drop_nulls("start_time_slurm")
    return planned.select("job_number", col("submit_time", "start_time_slurm").dt.epoch("s")).iter_rows()
