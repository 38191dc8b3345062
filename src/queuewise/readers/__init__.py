"""Files in, job table out."""
