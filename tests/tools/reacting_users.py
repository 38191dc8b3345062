"""Synthetic users whose reaction to their jobs is known, because it is planted."""

import numpy as np
import polars as pl

FIRST_SECOND = 1_736_121_600
FIELDS = ("biology", "chemistry", "physics")


def reacting_users(
    seed,
    users=60,
    jobs=150,
    *,
    wait=0,
    size=0,
    response=0,
    mail=0,
    physics=0,
    confounded=False,
    waiting=1,
    own_pace=(7.5, 2),
    heeded=1,
    patience=None,
    size_follows_run=False,
    phases=False,
    office_hours=False,
):
    """A table of jobs. Think time is longer by the share `wait` for each doubling of the wait, and so on.

    `confounded` makes the slower users those with the longer and larger jobs. The share `waiting` of the users
    wait for results, after the share `heeded` of their jobs. All other gaps have a logarithm with the mean and
    deviation `own_pace`. With `size_follows_run`, a user's longest jobs are also the largest. With `phases`, every
    20 jobs a user turns to longer or shorter jobs, and that pace changes with them. With `office_hours`, what
    would be submitted between 18:00 and 8:00 is submitted the next morning. With `patience`, users wait only for a
    job that returns within about so many seconds.
    """
    chance, shape = np.random.default_rng(seed), (users, jobs)
    scale = chance.normal(0, 0.7, (users, 1))
    phase = chance.normal(0, 1, shape)[:, np.arange(jobs) // 20] if phases else 0
    waits = np.exp(chance.normal(7 + scale + phase, 1.2, shape)).round()
    runs = np.exp(chance.normal(7.5 + scale + phase, 1, shape)).round()
    nodes = 2 ** np.clip(chance.normal(3 + scale, 1.5, shape).round(), 0, 10)
    if size_follows_run:
        nodes = np.where(runs > np.quantile(runs, 0.8, axis=1, keepdims=True), 16 * nodes, nodes)
    user = np.arange(users)[:, None] + np.zeros(shape, int)
    notify = chance.random(shape) < 0.4
    pace = scale if confounded else chance.normal(0, 0.4, (users, 1))
    think = 900 * np.exp(pace + chance.normal(0, 0.8, shape)) * (1 + mail * notify) * (1 + physics * (user % 3 == 2))
    for effect, values in ((wait, waits / 1000), (size, nodes / 8), (response, (waits + runs) / 4000)):
        think *= (1 + effect) ** np.log2(np.maximum(values, 0.001))
    own_gaps = np.exp(chance.normal(*own_pace, shape) + phase)
    firsts = FIRST_SECOND + chance.integers(86_400, size=(users, 1))
    waits_for_it = (user < waiting * users) & (chance.random(shape) < heeded)
    if patience:
        waits_for_it &= waits + runs < patience * np.exp(chance.normal(0, 1, shape))
    gaps = np.where(waits_for_it, waits + runs + think, own_gaps).round()
    submits = firsts + gaps.cumsum(axis=1) - gaps
    if office_hours:
        submits = _by_day(firsts, gaps, chance)
    numbers = {"submit_time": submits, "wait_seconds": waits, "run_seconds": runs, "nodes": nodes, "cpus": 32 * nodes}
    table = pl.DataFrame({name: values.ravel().astype(int) for name, values in numbers.items()}).with_columns(
        username=pl.format("user{}", pl.Series(user.ravel())),
        account=pl.format("project{}", pl.Series(user.ravel() % 6)),
        science_field=pl.Series(FIELDS).gather(user.ravel() % 3),
        notify=notify.ravel(),
        state=pl.lit("completed"),
    )
    return table.sort("submit_time", maintain_order=True).with_row_index("job_id", 1)


def _by_day(firsts, gaps, chance):
    submits = [firsts.ravel()]
    for gap in gaps.T[:-1]:
        due = submits[-1] + gap
        since_morning = (due - 8 * 3600) % 86_400
        next_morning = due + 86_400 - since_morning + chance.integers(3600, size=len(due))
        submits.append(np.where(since_morning < 10 * 3600, due, next_morning))
    return np.column_stack(submits)
