/* The disk table on a real directory. */
#ifndef SERVER_RUNTIME_DIRECTORY_H
#define SERVER_RUNTIME_DIRECTORY_H

#include <limits.h>

#include "server/base/disk.h"

enum { JOURNAL_FORMAT = 2 };

struct directory {
    struct disk disk;
    char path[PATH_MAX];
    const char *flag; /* the one that chose it */
    int descriptor;
    int lock;
};

/* Sets up a directory for the unnamed temporary files of rows that do not fit in memory. Nothing is
 * touched until the first is made. */
int directory_for_spill(struct directory *directory, const char *path, struct muster_error *error);

/* The status with which a data directory is refused because another aggregator has it. */
enum { DIRECTORY_IN_USE = MUSTER_E_DENIED };

/* Opens a data directory, which it makes if there is none, and locks it against other aggregators
 * until directory_close. It refuses one that is in use, or of a newer format. */
int directory_for_journal(struct directory *directory, const char *path,
                          struct muster_error *error);

/* Closes the directory, and releases its lock. Call even after a failure. Accepts one that is all
 * zeros. */
void directory_close(struct directory *directory);

#endif
