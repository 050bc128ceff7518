/* A thread that reads the aggregator's secret file every second, and on demand, and puts what it
 * finds in the keyring. It reads by path, so a file that is renamed or linked into place counts. A
 * missing or damaged file is logged, and changes nothing. The thread also follows changes of the
 * host's date, by which tokens expire. */
#ifndef SERVER_RUNTIME_SECRET_WATCH_H
#define SERVER_RUNTIME_SECRET_WATCH_H

#include "server/job/aggregator.h"

struct secret_watch;

struct secret_file {
    const char *path; /* or NULL; it must outlive the watch */
    /* Called on the watch's thread when another secret is to sign, before any old one is dropped.
     */
    void (*on_rotation)(void *context, const struct secret *secret);
    void *context;
};

/* Starts the thread. Leaves `out` alone if there is no file. */
int secret_watch_start(struct aggregator *aggregator, const struct secret_file *file,
                       struct secret_watch **out, struct muster_error *error);

/* Waits until the file has been read again, so that a token made before this call is known. If the
 * file system is slow, it gives up after a moment, and does not wait again until that read has
 * ended. Does nothing for NULL. */
void secret_watch_catch_up(struct secret_watch *watch);

/* Ends the thread, and frees the watch. Does nothing for NULL. */
void secret_watch_stop(struct secret_watch *watch);

#endif
