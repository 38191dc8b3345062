"""Say in plain words why a job waits, how it is doing, and why it ended."""
