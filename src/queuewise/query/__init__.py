"""What a command works on: its source, the site's settings, and the jobs that the caller may see."""
