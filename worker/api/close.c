/* Closes a worker, and has a script's process tell the aggregator if it then exits with status 0.
 * The goodbye comes too early to say so, and a retry must not be taken for the rank's next pass. */
#include <stdlib.h>
#include <unistd.h>

#include "worker/api/worker.h"

enum { REPORT_MS = 1000 };

static struct {
    pthread_mutex_t lock;
    pid_t process; /* that is to report, since a forked child inherits the exit handler */
    struct config config;
} report = {.lock = PTHREAD_MUTEX_INITIALIZER};

void muster_report_success(void)
{
    if (report.process != getpid() || pthread_mutex_trylock(&report.lock) != 0)
        return;
    muster_worker *worker;
    if (worker_connect(&report.config, &worker, NULL) == 0)
        worker_close(worker, REPORT_MS, NULL);
    report.process = 0;
    pthread_mutex_unlock(&report.lock);
}

/* The exit handler: reports success if `status` is 0. */
static void report_at_exit(int status, void *unused)
{
    (void)unused;
    if (status == 0)
        muster_report_success();
}

/* If a script started this rank, arranges to tell the aggregator when the process exits with status
 * 0, so that the rank's next process is not taken for a retry. That takes one more login with these
 * settings, whose failure is ignored. A later call replaces the settings. A lone rank and a
 * named launch need none of this, since their next process does not depend on the last one. */
static void schedule_report(const struct config *config)
{
    if (config->starter != STARTED_BY_SCRIPT || config->options.reader ||
        config->options.world_size == 1 || config->launch_kind == LAUNCH_NAMED ||
        pthread_mutex_trylock(&report.lock) != 0)
        return;
    report.config = *config;
    report.config.reports_success = true;
    report.config.options.reader = true;
    report.config.options.interrupted = NULL;
    report.config.options.connect_timeout_ms = REPORT_MS;
    if (report.process != getpid() && on_exit(report_at_exit, NULL) == 0)
        report.process = getpid();
    pthread_mutex_unlock(&report.lock);
}

int muster_close(muster_worker *worker, int64_t timeout_ms, struct muster_error *error)
{
    int first_failure = 0;
    bool has_aborted = false;
    for (muster_worker *next; worker && !worker->forked; worker = next) {
        next = worker->successor;
        has_aborted |= worker->has_aborted;
        struct config config = worker_current_config(worker);
        int status = worker_close(worker, timeout_ms, first_failure ? NULL : error);
        first_failure = first_failure ? first_failure : status;
        if (!next && !first_failure && !has_aborted)
            schedule_report(&config);
        explicit_bzero(config.token, sizeof config.token);
    }
    return first_failure;
}
