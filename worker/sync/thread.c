#include "worker/sync/thread.h"

#include <signal.h>

int thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument,
                 struct muster_error *error)
{
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int failure = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (failure)
        return FAIL_START(error, "cannot start the thread %s", name);
    pthread_setname_np(*thread, name);
    return 0;
}
