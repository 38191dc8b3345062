"""Job table in, a file's content out: for other tools, or for sharing."""
