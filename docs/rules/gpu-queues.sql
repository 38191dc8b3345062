-- In queues whose names begin with "gpu", judge the GPUs. Elsewhere, judge as the default rule does.
CASE
    WHEN queue_id LIKE 'gpu%' THEN IF(gpu_usage IS NULL, -1, IF(gpu_usage >= 0.1, 1, 2))
    WHEN cpu_user IS NULL THEN -1
    WHEN cpu_user >= 0.1 OR IFNULL(max_memory, 1.0) >= 0.5 THEN 1
    ELSE 2
END
