-- A job is inefficient (2) when it left its CPUs idle without needing their memory.
-- Unknown memory use counts as full. Without CPU time, nothing can be said (-1).
IF(cpu_user IS NULL, -1, IF(cpu_user < 0.1 AND IFNULL(max_memory, 1.0) < 0.5, 2, 1))
