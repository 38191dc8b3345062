"""Where core-hours and GPU-hours are wasted, and what each user should change."""
