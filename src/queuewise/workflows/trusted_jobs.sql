-- The stored jobs, as jobs/trust.py shows them: without the zeros of GPUs that are never measured.
SELECT job.* REPLACE (
    CASE
        WHEN model.gpu_utilization IS NULL OR (NOT job.gpu_utilization_is_peak AND job.scheduler IS NOT NULL)
        THEN job.gpu_utilization
    END AS gpu_utilization
)
FROM logged_jobs AS job
LEFT JOIN unmeasured_gpus AS model
    ON job.cluster IS NOT DISTINCT FROM model.cluster AND job.gpu_model IS NOT DISTINCT FROM model.gpu_model
