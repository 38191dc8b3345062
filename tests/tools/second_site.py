"""A second made-up site, with rules that a calibration cannot express. Standard library only.

EASY backfilling in the order of arrival. A tenth of the jobs wait for their user's job before them to end. Wide jobs
start only at night. Long jobs together may hold only a part of the machine, whatever its size.
"""

import heapq
import random
from bisect import insort

from hidden_site import DAY, HOUR, read_jobs


def dependencies(jobs, seed, share):
    """Give some jobs' numbers the job that may start only once they have ended."""
    chance, latest, found = random.Random(seed), {}, {}
    for job in jobs:
        if chance.random() < share and job.user in latest:
            found[latest[job.user]] = job
        latest[job.user] = job.number
    return found


def schedule(jobs, cpus, followers, wide, long_seconds, long_share):
    """Return each job's start, by its number."""
    dependent = {job.number for job in followers.values()}
    arrivals = [(job.submit, job) for job in jobs if job.number not in dependent]
    heapq.heapify(arrivals)
    queue, ends, running, starts = [], [], {}, {}
    free, held_long, now = cpus, 0, arrivals[0][0]

    def is_allowed(job):
        if job.size >= wide and 6 * HOUR <= now % DAY < 18 * HOUR:
            return False
        return job.limit < long_seconds or not held_long or held_long + job.size <= long_share * cpus

    while len(starts) < len(jobs):
        next_evening = now + DAY - (now - 18 * HOUR) % DAY
        now = min([next_evening, *(events[0][0] for events in (arrivals, ends) if events)])
        while ends and ends[0][0] <= now:
            job = heapq.heappop(ends)[1]
            del running[job.number]
            free, held_long = free + job.size, held_long - job.size * (job.limit >= long_seconds)
            if follower := followers.get(job.number):
                heapq.heappush(arrivals, (max(now, follower.submit), follower))
        while arrivals and arrivals[0][0] <= now:
            insort(queue, heapq.heappop(arrivals)[1])
        shadow, spare = None, 0
        for job in list(queue):
            if not is_allowed(job):
                continue
            if job.size > free:
                if shadow is None:
                    shadow, spare = now, free - job.size
                    for end, size in sorted(running.values()):
                        if spare >= 0 and end > shadow:
                            break
                        shadow, spare = end, spare + size
                continue
            if shadow is not None and now + job.limit > shadow:
                if job.size > spare:
                    continue
                spare -= job.size
            queue.remove(job)
            starts[job.number], running[job.number] = now, (now + job.limit, job.size)
            heapq.heappush(ends, (now + job.run, job))
            free, held_long = free - job.size, held_long + job.size * (job.limit >= long_seconds)
    return starts


def waits(path, count, cpus, seed, out=None, *, widest=None):
    """Do as `hidden_site.waits` does."""
    jobs = read_jobs(path, count, seed, 0, 1, 0, widest)
    long_seconds = sorted(job.limit for job in jobs)[len(jobs) * 4 // 5]
    starts = schedule(jobs, cpus, dependencies(jobs, seed, 0.1), max(job.size for job in jobs) / 4, long_seconds, 0.6)
    waited = {job.number: starts[job.number] - job.submit for job in jobs}
    if out:
        with out.open("w") as log:
            log.write("; Version: 2.2\n; UnixStartTime: 0\n")
            for job in jobs:
                times = job.submit, waited[job.number], job.run
                print(job.number, *times, job.size, -1, -1, job.size, job.limit, -1, 1, job.user, *[-1] * 6, file=log)
    return waited
