"""Learn from a log's own timeline what a plain replay lacks: outages, caps, reduced capacity, the order, and holds."""
