"""The job table: its columns, the measures derived from them, and when two rows are one job."""
