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
    int file;  /* the part, pipe or device being written */
    struct permissions part_permissions;
};

#define DESTINATION_INIT                                                                           \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .draft = DRAFT_INIT, .parts = -1, .file = -1            \
    }

/* Opens the place that an export goes to: `path`, where "-" is the standard output. A pipe or
 * device is written directly. Otherwise the export is a file or, with a `part_suffix` such as
 * "csv", a directory of numbered files, and this makes the directory that is to hold it. It fails
 * now, before any rows are fetched, if it can tell that the export could not take that name. */
int destination_open(struct destination *destination, const char *path, const char *part_suffix,
                     struct muster_error *error);

/* Starts the export's next file, and fills in `out` for writing to it, except for the `on_progress`
 * hook, which the caller sets. Only an export to a directory may have more than one file. */
int destination_begin_file(struct destination *destination, struct output *out,
                           struct muster_error *error);

/* Syncs and closes the current part, or closes a pipe or device. A single file stays open. */
int destination_end_file(struct destination *destination, struct muster_error *error);

/* Renames the finished export to its final name, replacing what was there, and syncs that name.
 * One that cannot take the name is kept, and the error says where. */
int destination_publish(struct destination *destination, struct muster_error *error);

/* Closes an export's files, and deletes what was written unless it has been given its final
 * name. */
void destination_close(struct destination *destination);

/* Deletes an unfinished export's hidden file or directory, for a process that is about to die. Any
 * thread may call it. It takes the destination's lock and never releases it, so no file is created
 * or renamed afterwards. */
void destination_abandon(struct destination *destination);

/* parts.c: directories that hold only an export's parts. Each is named by `name`, within the open
 * directory `parent`. */

/* Fails unless the directory `name` in `parent` is absent, or can be renamed and holds only an
 * export's parts: replacing it would lose anything else. `shown` names it in messages. */
int parts_check_replaceable(int parent, const char *name, const char *shown,
                            struct muster_error *error);

/* Narrows `permissions` to those of every part in the directory `name` in `parent`, since a row may
 * go to another part than it was in. */
void parts_read_permissions(int parent, const char *name, struct permissions *permissions);

/* Deletes an export's files, such as part-00003.csv, from the directory `name` in `parent`, and
 * then the directory itself unless it holds anything else. */
void parts_remove(int parent, const char *name);

/* Renames the directory `draft` to `name`, both in `parent`, and removes any earlier export of that
 * name. Fails if `name` holds other files. `shown` names it in messages. */
int parts_replace(int parent, const char *draft, const char *name, const char *shown,
                  struct muster_error *error);

#endif
