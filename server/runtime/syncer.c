#include "server/runtime/syncer.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct syncer {
    struct journal *journal;
    int interval_ms;
    int stop; /* an eventfd */
    pthread_t thread;
};

static void *run(void *argument)
{
    const struct syncer *syncer = argument;
    while (poll(&(struct pollfd){syncer->stop, POLLIN}, 1, syncer->interval_ms) <= 0)
        journal_sync(syncer->journal);
    return NULL;
}

int syncer_start(struct journal *journal, int64_t interval_ms, struct syncer **out,
                 struct muster_error *error)
{
    struct syncer *syncer = malloc(sizeof *syncer);
    if (!syncer)
        return FAIL_MEMORY(error);
    *syncer = (struct syncer){journal, (int)MIN(interval_ms, INT32_MAX), eventfd(0, EFD_CLOEXEC)};
    int failure = syncer->stop < 0 ? errno : pthread_create(&syncer->thread, NULL, run, syncer);
    if (failure) {
        if (syncer->stop >= 0)
            close(syncer->stop);
        free(syncer);
        errno = failure;
        return FAIL_ERRNO(error, "cannot start the thread that syncs the journal");
    }
    pthread_setname_np(syncer->thread, "muster-sync");
    *out = syncer;
    return 0;
}

void syncer_stop(struct syncer *syncer)
{
    if (!syncer)
        return;
    eventfd_write(syncer->stop, 1);
    pthread_join(syncer->thread, NULL);
    close(syncer->stop);
    free(syncer);
}
