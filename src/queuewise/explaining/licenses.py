"""Which licenses a waiting job needs, who holds them, and when enough should be free."""

from __future__ import annotations

import math
import re
from itertools import accumulate

from polars import col

from queuewise.explaining.words import Clock, Facts, Job, seconds
from queuewise.jobs.live_queue import LiveQueue, amounts_held


def license_facts(queue: LiveQueue, clock: Clock, job: Job) -> Facts:
    def counts(text: str | None) -> dict[str, float]:
        parts = (part.replace("*", ":").partition(":") for part in re.split("[,;|]", text or ""))
        return amounts_held(",".join(f"{name}={number or 1}" for name, _, number in parts if name))

    running = queue.jobs.filter(col("state") == "running", col("licenses").is_not_null(), queue.is_whole)
    ends = running.select("licenses", seconds("end_time_predicted")).sort("end_time_predicted", nulls_last=True)
    holders = [(counts(text), end or math.inf) for text, end in ends.iter_rows()]
    totals, sentences, earliest = counts(queue.settings.get("licenses")), [], []
    for name, wanted in counts(job["licenses"]).items():
        held = [(amounts[name], end) for amounts, end in holders if name in amounts]
        used, sentence = sum(amount for amount, _ in held), f"It needs {wanted:g} of the license {name}"
        total = f" of the {totals[name]:g}" if name in totals else ""
        sentences.append(f"{sentence}, and running jobs hold {used:g}{total}." if held else f"{sentence}.")
        # The number of a license that slurmdbd keeps is not among the settings.
        if name in totals and (lacking := used + wanted - totals[name]) > 0:
            freed = zip(accumulate(amount for amount, _ in held), held, strict=True)
            earliest.append(next((end for amount, (_, end) in freed if amount >= lacking), math.inf))
    if math.isfinite(free_at := max(earliest, default=math.inf)):
        sentences.append(f"We expect enough to be free from {clock.at(free_at)}.")
    return Facts(sentences, earliest=free_at)
