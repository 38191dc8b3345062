"""Hours that were allocated, as a centre bills them: a job's hours are split at the edges of a period."""
