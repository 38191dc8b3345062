/* Submit COUNT jobs of many sizes, as the users whose ids follow. sbatch would take ten minutes over 50,000. */
#include <slurm/slurm.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    char *environment[] = {"PATH=/bin:/usr/bin"};
    slurm_init(NULL);
    for (int number = 0; number < atoi(argv[1]); number++) {
        job_desc_msg_t job;
        submit_response_msg_t *response;
        slurm_init_job_desc_msg(&job);
        job.name = "waits";
        job.script = "#!/bin/sh\nsleep 7000\n";
        job.std_out = "/dev/null";
        job.work_dir = "/tmp";
        job.environment = environment;
        job.env_size = 1;
        job.user_id = job.group_id = atoi(argv[2 + number % (argc - 2)]);
        job.min_cpus = job.cpus_per_task = 4 + rand() % 29;
        job.time_limit = 30 * (4 + rand() % 20);
        if (slurm_submit_batch_job(&job, &response) != SLURM_SUCCESS) {
            slurm_perror("submit_many");
            return 1;
        }
        slurm_free_submit_response_response_msg(response);
    }
    return 0;
}
