-- Inefficient below 25% CPU use, whatever the memory. Runs of under 10 minutes are not judged.
CASE
    WHEN wall_time < 600 OR cpu_user IS NULL THEN -1
    WHEN cpu_user >= 0.25 THEN 1
    ELSE 2
END
