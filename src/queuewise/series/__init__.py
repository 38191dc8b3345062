"""Samples of any metric over time: whose they are, and their means over a job's segments. io/ scores these."""
