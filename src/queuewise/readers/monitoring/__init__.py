"""Ask a live Prometheus for the samples of jobs."""
