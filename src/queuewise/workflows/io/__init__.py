"""I/O series: from files to the store, and on to scores."""
