/* The disk table on a real directory. */
#ifndef SERVER_RUNTIME_DIRECTORY_H
#define SERVER_RUNTIME_DIRECTORY_H

#include <limits.h>
#include <sys/types.h>

#include "server/base/disk.h"
#include "server/runtime/ownership.h"

enum { JOURNAL_FORMAT = 2 };

struct directory {
    struct disk disk;
    char path[PATH_MAX];
    const char *flag; /* the one that chose it */
    int descriptor;
    int lock;
    struct ownership *ownership; /* of a data directory */
    const char *memory_setting;  /* if there is no disk to spill to, the one to raise; else NULL */

    bool is_public;                /* sticky, and writable by all, as /tmp is */
    uint64_t last_number_at_start; /* the highest of the journal's files then */
    _Atomic uid_t own_user;        /* the owner that this process's files are shown with */
};

/* Sets up a directory for the unnamed temporary files of rows that do not fit in memory. Nothing is
 * touched until the first is made. */
int directory_for_spill(struct directory *directory, const char *path, struct muster_error *error);

/* Sets up, as directory_for_spill does, the first of $TMPDIR, /var/tmp and /tmp that can be written
 * and is on a disk. If none is, making a file fails. Errors name settings that the user has, which
 * are variables if the aggregator is `embedded`. */
int directory_for_default_spill(struct directory *directory, bool embedded,
                                struct muster_error *error);

/* Opens a data directory, which it makes if there is none, and owns it until directory_close; see
 * ownership_take. It refuses one of a newer format, and with DIRECTORY_IN_USE one that is in use.
 */
int directory_for_journal(struct directory *directory, const char *path, int64_t lease_ms,
                          struct muster_error *error);

/* Whether the path is on a tmpfs or a ramfs. */
bool directory_is_memory(const char *path);

/* Closes the directory, and releases its lock. Call even after a failure. Accepts one that is all
 * zeros. */
void directory_close(struct directory *directory);

#endif
