/* Where an export goes: a file or a directory of parts, either of which appears whole or not at
 * all; or a pipe or device, which is written as it is. */
#ifndef WORKER_CLI_EXPORT_DESTINATION_H
#define WORKER_CLI_EXPORT_DESTINATION_H

#include <pthread.h>

#include "worker/formats/draft.h"
#include "worker/formats/output.h"

/* A part's number has five digits, so that the names sort in the order of the rows. */
enum { MAX_PARTS = 100000 };

struct destination {
    enum { TO_STREAM, TO_FILE, TO_PARTS } kind;
    const char *suffix; /* of each part */
    char shown[256];    /* the path as it was typed, made safe to print */
    int64_t files;      /* begun so far */

    pthread_mutex_t lock; /* held while a file is created or renamed; see destination_abandon */
    struct draft draft;
    int parts; /* the draft directory, for TO_PARTS */
    int file;  /* the file being written */
};

#define DESTINATION_INIT                                                                           \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .draft.parent = -1, .parts = -1, .file = -1             \
    }

/* Opens the destination at `path`, where "-" is the standard output. Unless that is a stream, it
 * creates a hidden draft to write to: a file, or with a `part_suffix` such as "csv", a directory of
 * parts. It fails at once for a path that it can tell would fail at the end. */
int destination_open(struct destination *destination, const char *path, const char *part_suffix,
                     struct muster_error *error);

/* Starts the next file, and gives its output, whose `on_progress` the caller sets. Only a directory
 * of parts may have more than one. */
int destination_begin_file(struct destination *destination, struct output *out,
                           struct muster_error *error);

/* Syncs the file that was being written, and closes it if it is a part or a stream. */
int destination_end_file(struct destination *destination, struct muster_error *error);

/* Renames the finished export to its final name, replacing what was there, and syncs that name. */
int destination_publish(struct destination *destination, struct muster_error *error);

/* Closes the destination, and removes its draft unless that has been published. */
void destination_close(struct destination *destination);

/* Removes the unfinished draft, for a process that is about to die. Any thread may call it. It
 * takes the destination's lock and never releases it, so no file is created or renamed
 * afterwards. */
void destination_abandon(struct destination *destination);

/* parts.c: directories that hold only an export's parts. Each is named by `name`, within the open
 * directory `parent`. */

/* Fails unless the directory `name` in `parent` is absent, or can be renamed and holds only an
 * export's parts: replacing it would lose anything else. `shown` names it in messages. */
int parts_check_replaceable(int parent, const char *name, const char *shown,
                            struct muster_error *error);

/* Removes the parts in the directory, and then the directory unless it holds anything else. */
void parts_remove(int parent, const char *name);

/* Renames the directory `draft` to `name`, and removes the earlier export of that name. */
int parts_replace(int parent, const char *draft, const char *name, const char *shown,
                  struct muster_error *error);

#endif
