"""The questions of a support desk: about one job, and about the queue."""
