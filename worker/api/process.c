#include "worker/api/process.h"

#include <stdio.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/base/process_stat.h"
#include "common/base/random.h"

enum { PID_BITS = 22 }; /* see pid_max in proc(5) */

static struct {
    pthread_mutex_t lock;
    muster_worker *workers;
    bool identified;
    struct nonce identity;
    uint64_t ancestry[MAX_ANCESTRY];
} process = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Fills process.ancestry with an id made of the start time and pid of this process, and then of
 * each of its ancestors, as far as /proc shows them. */
static void read_ancestry(void)
{
    pid_t pid = getpid();
    struct process_stat stat;
    for (size_t i = 0; i < MAX_ANCESTRY && process_stat_read(pid, &stat); i++) {
        process.ancestry[i] = stat.started_at << PID_BITS | (uint64_t)pid;
        pid = stat.parent;
    }
}

/* A hash of this process's command line, or 0 if /proc does not show it. */
static uint64_t hash_command_line(void)
{
    FILE *file = fopen("/proc/self/cmdline", "re");
    if (!file)
        return 0;
    uint64_t hash = 0;
    for (int byte; (byte = getc(file)) != EOF;)
        hash = (hash + (uint64_t)byte + 1) * UINT64_C(0x100000001b3);
    fclose(file);
    return hash;
}

/* Takes the lock of the process's list of workers, and every worker's lock, before a fork, so that
 * no progress thread is half-way through opening or closing a descriptor. */
static void before_fork(void)
{
    pthread_mutex_lock(&process.lock);
    for (muster_worker *worker = process.workers; worker; worker = worker->next_in_process)
        pthread_mutex_lock(&worker->shared.lock);
}

/* Releases the locks that before_fork took: every worker's, and that of the list of workers. */
static void after_fork_in_parent(void)
{
    for (muster_worker *worker = process.workers; worker; worker = worker->next_in_process)
        pthread_mutex_unlock(&worker->shared.lock);
    pthread_mutex_unlock(&process.lock);
}

/* Marks the inherited workers as unusable, closes their descriptors, and releases the locks that
 * before_fork took. The child is left with no workers and no process identity. One that kept the
 * descriptors would hide the parent's death from the aggregator, and keep its ring alive. */
static void after_fork_in_child(void)
{
    for (muster_worker *worker = process.workers; worker; worker = worker->next_in_process) {
        worker->forked = true;
        struct link *link = worker->shared.client.uplink.link;
        if (link)
            link->transport->forget(link);
        if (worker->staging)
            staging_forget(worker->staging);
        const int inherited[] = {channel_descriptor(&worker->shared.client.channel),
                                 worker->shared.wake_fd, worker->shared.ring.file};
        for (size_t i = 0; i < COUNT_OF(inherited); i++)
            if (inherited[i] >= 0)
                close(inherited[i]);
        pthread_mutex_unlock(&worker->shared.lock);
    }
    process.workers = NULL;
    process.identified = false;
    memset(process.ancestry, 0, sizeof process.ancestry);
    pthread_mutex_unlock(&process.lock);
}

/* Registers libworker's pthread_atfork handlers. It runs once for the process. */
static void install_fork_handlers(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

int process_add_worker(muster_worker *worker, struct muster_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_fork_handlers);
    pthread_mutex_lock(&process.lock);
    int status = 0;
    if (!process.identified) {
        status = random_bytes(&process.identity, sizeof process.identity, error);
        process.identified = status == 0;
    }
    if (!process.ancestry[0]) /* also after a try that had no descriptor to read it with */
        read_ancestry();
    struct hello *hello = &worker->shared.client.hello;
    hello->process = process.identity;
    memcpy(hello->ancestry, process.ancestry, sizeof hello->ancestry);
    hello->command = hash_command_line();
    SINGLY_PREPEND_BY(process.workers, worker, next_in_process);
    pthread_mutex_unlock(&process.lock);
    return status;
}

void process_remove_worker(muster_worker *worker)
{
    pthread_mutex_lock(&process.lock);
    SINGLY_REMOVE_BY(process.workers, worker, next_in_process);
    pthread_mutex_unlock(&process.lock);
}
