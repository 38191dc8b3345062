/* The half of the plugin that talks to Slurm. It never changes the job, and always returns success. */
#define _GNU_SOURCE
#include "daemon.h"

#include <dlfcn.h>
#include <slurm/slurm.h>
#include <slurm/spank.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

SPANK_PLUGIN(queuewise, 1)

#define INHERITED "_SLURM_SPANK_OPTION_queuewise_predict_time"

enum { DEFAULT_DEADLINE_MS = 500, MOST_DEADLINE_MS = 10000 };

static const char *const FORWARDED[] = {
#include "options.inc"
};

/* SPANK shows no job options before submission. These are private, but unchanged from Slurm 22.05 to 26.05. */
static struct {
    void *options;
    bool (*isset)(void *options, const char *name);
    char *(*get)(void *options, const char *name);
    void (*release)(void **text);
} client;

static enum { NOT_ASKED, PRINT, APPLY, MISSPELT } mode;

/* With apply there are two calls, which share one deadline. The second repeats the first one's request. */
static struct {
    struct qw_request request;
    struct qw_reply reply;
    char *socket;
    long left_ms;
} calls;

static int note_option(int value, const char *argument, int remote)
{
    (void)value, (void)remote;
    mode = !argument || !*argument ? PRINT : strcmp(argument, "apply") ? MISSPELT : APPLY;
    return ESPANK_SUCCESS;
}

static struct spank_option option = {
    "predict-time", "apply", "predict the job's run time and start; apply also lowers --time for planning", 2, 0, note_option,
};

static void give_up(const char *cause)
{
    fprintf(stderr, "queuewise: No prediction: %s. The job is submitted unchanged.\n", cause);
}

static bool find_client(void)
{
    client.options = dlsym(RTLD_DEFAULT, "opt");
    *(void **)&client.isset = dlsym(RTLD_DEFAULT, "slurm_option_isset");
    *(void **)&client.get = dlsym(RTLD_DEFAULT, "slurm_option_get");
    *(void **)&client.release = dlsym(RTLD_DEFAULT, "slurm_xfree");
    return client.options && client.isset && client.get && client.release;
}

static void forward(struct qw_request *request, const char *name)
{
    /* An option that is not set reads as junk, but for the name, which Slurm has by now taken from the script's. */
    if (!client.isset(client.options, name) && strcmp(name, "job-name"))
        return;
    char *value = client.get(client.options, name);
    if (value)
        qw_add(request, name, value);
    client.release((void **)&value);
}

static bool has_second_part(const char *script)
{
    struct stat status;
    char line[256];
    bool found = false;
    FILE *file = !stat(script, &status) && S_ISREG(status.st_mode) ? fopen(script, "re") : NULL;
    /* Directives end at the first command. */
    while (file && !found && fgets(line, sizeof line, file) && strchr("# \t\r\n", *line)) {
        char word[8];
        found = sscanf(line, "#SBATCH %7s", word) == 1 && (!strcasecmp(word, "hetjob") || !strcasecmp(word, "packjob"));
        while (!strchr(line, '\n') && fgets(line, sizeof line, file))
            ;
    }
    if (file)
        fclose(file);
    return found;
}

/* Slurm calls us for each part, and does not say that more follow. */
static bool is_heterogeneous(bool is_srun)
{
    FILE *arguments = fopen("/proc/self/cmdline", "re");
    char *argument = NULL;
    size_t size = 0;
    bool found = false;
    for (int place = 0; arguments && !found && getdelim(&argument, &size, '\0', arguments) > 0; place++)
        found = !strcmp(argument, ":") || (place == optind && !is_srun && has_second_part(argument));
    free(argument);
    if (arguments)
        fclose(arguments);
    return found;
}

static const char *setting(int count, char **settings, const char *prefix, const char *otherwise)
{
    for (int place = 0; place < count; place++)
        if (!strncmp(settings[place], prefix, strlen(prefix)))
            return settings[place] + strlen(prefix);
    return otherwise;
}

/* Print the daemon's answer and return NULL, or return why there is none. */
static const char *ask(void)
{
    const char *failure = qw_ask(calls.socket, calls.left_ms, &calls.request, &calls.reply);
    for (size_t place = 0; !failure && place < calls.reply.line_count; place++)
        fprintf(stderr, "queuewise: %s\n", calls.reply.lines[place]);
    calls.left_ms -= calls.reply.taken_ms;
    return failure;
}

static void ask_to_lower(int exit_status, void *unused)
{
    (void)unused;
    const char *failure = exit_status == EXIT_SUCCESS ? ask() : NULL;
    if (failure)
        fprintf(stderr, "queuewise: The time limit may not be lowered, since %s. The job gets all its time either way.\n",
                failure);
}

static void add_number(const char *name, long long number)
{
    char text[24];
    snprintf(text, sizeof text, "%lld", number);
    qw_add(&calls.request, name, text);
}

/* SPANK is never told the job's id. The next one at least rules out the user's earlier jobs. */
static void note_what_comes_next(void)
{
    slurm_conf_t *configuration = NULL;
    add_number("submitted-since", time(NULL));
    if (slurm_load_ctl_conf(0, &configuration) == SLURM_SUCCESS) {
        add_number("submitted-from", configuration->next_job_id);
        slurm_free_ctl_conf(configuration);
    }
}

static void apply_after_submission(void)
{
    /* Of the three commands, only sbatch has this variable. */
    if (!dlsym(RTLD_DEFAULT, "sbopt")) {
        fputs("queuewise: The time limit stays, since apply leaves salloc and srun alone.\n", stderr);
    } else if (client.isset(client.options, "wait")) {
        fputs("queuewise: The time limit stays, since with --wait this plugin cannot act before the job ends.\n", stderr);
    } else if (!client.isset(client.options, "test-only")) {
        note_what_comes_next();
        /* Unlike slurm_spank_exit, this is told whether the job went in. */
        on_exit(ask_to_lower, NULL);
    }
}

static void predict(const char *socket, long deadline_ms)
{
    calls.socket = strdup(socket);
    calls.left_ms = deadline_ms;
    for (size_t place = 0; place < sizeof FORWARDED / sizeof *FORWARDED; place++)
        forward(&calls.request, FORWARDED[place]);
    const char *failure = calls.socket ? ask() : "there is no memory left";
    if (failure)
        give_up(failure);
    else if (mode == APPLY && !calls.reply.is_refusal)
        apply_after_submission();
}

static bool is_client(void)
{
    return spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR;
}

int slurm_spank_init(spank_t spank, int count, char **settings)
{
    (void)count, (void)settings;
    /* Slurm hands a job's options down to what it submits, and nobody asked to lower those jobs' limits. */
    if (is_client()) {
        unsetenv("SLURM_SPANK_" INHERITED);
        unsetenv(INHERITED);
    }
    spank_option_register(spank, &option);
    return ESPANK_SUCCESS;
}

int slurm_spank_init_post_opt(spank_t spank, int count, char **settings)
{
    (void)spank;
    static int parts;
    bool is_srun = spank_context() == S_CTX_LOCAL;
    parts++;
    /* An srun inside a job starts only a step. */
    if (mode == NOT_ASKED || parts > 1 || !is_client() || (is_srun && getenv("SLURM_JOB_ID")))
        return ESPANK_SUCCESS;
    long deadline_ms = strtol(setting(count, settings, "deadline_ms=", ""), NULL, 10);
    if (mode == MISSPELT)
        give_up("--predict-time takes nothing or =apply");
    else if (!find_client())
        give_up("this release of Slurm does not show the job's options");
    else if (is_heterogeneous(is_srun))
        give_up("the job is heterogeneous");
    else if (!is_srun || !client.isset(client.options, "jobid"))
        predict(setting(count, settings, "socket=", QW_DEFAULT_SOCKET),
                deadline_ms > 0 && deadline_ms <= MOST_DEADLINE_MS ? deadline_ms : DEFAULT_DEADLINE_MS);
    return ESPANK_SUCCESS;
}
