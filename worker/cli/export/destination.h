/* Where an export goes: a file or a directory of parts, either of which appears whole or not at
 * all; or a pipe or device, which is written as it is. */
#ifndef WORKER_CLI_EXPORT_DESTINATION_H
#define WORKER_CLI_EXPORT_DESTINATION_H

#include <limits.h>
#include <pthread.h>

#include "worker/formats/output.h"

/* Their numbers have five digits, so that their names sort as their rows do. */
enum { MAX_PARTS = 100000 };

struct destination {
    enum { TO_STREAM, TO_FILE, TO_PARTS } kind;
    const char *suffix; /* of each part */
    char shown[256];    /* the path as it was typed, made safe to print */
    int64_t files;      /* begun so far */

    pthread_mutex_t lock; /* held while names change, which destination_abandon waits out */
    int parent;           /* the directory that it lies in */
    char name[NAME_MAX + 1];
    char draft[32]; /* its hidden name until it is whole */
    bool has_draft;
    int parts; /* the draft, if it is a directory */
    int file;  /* the one being written */
};

#define DESTINATION_INIT                                                                           \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .parent = -1, .parts = -1, .file = -1                   \
    }

/* "-" is the standard output. A `part_suffix` asks for a directory of parts. Whatever would keep
 * the export from appearing is refused now, as far as it can be foreseen. */
int destination_open(struct destination *destination, const char *path, const char *part_suffix,
                     struct muster_error *error);

/* Leaves the output's `check_in` for the caller to set. Only parts may be begun more than once. */
int destination_begin_file(struct destination *destination, struct output *out,
                           struct muster_error *error);
int destination_end_file(struct destination *destination, struct muster_error *error);

/* Puts it in the place of what was there. */
int destination_publish(struct destination *destination, struct muster_error *error);

/* Removes what has not been published. */
void destination_close(struct destination *destination);

/* The same from any thread, for a process that is about to end: no name changes after it. */
void destination_abandon(struct destination *destination);

/* parts.c: directories that hold nothing but parts. `name` lies in `parent`. */

/* Refuses a directory that holds anything else, since replacing it would lose that. */
int parts_check(int parent, const char *name, const char *shown, struct muster_error *error);

/* Leaves the directory if it holds anything else. */
void parts_remove(int parent, const char *name);

/* Gives `draft` the name, and removes the parts that had it. */
int parts_replace(int parent, const char *draft, const char *name, const char *shown,
                  struct muster_error *error);

#endif
