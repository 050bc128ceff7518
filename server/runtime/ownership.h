/* Keeps a data directory to one aggregator, even where a flock reaches no other host or fails.
 * The owner has a file there that it keeps changing. docs/journal.md has the rules. */
#ifndef SERVER_RUNTIME_OWNERSHIP_H
#define SERVER_RUNTIME_OWNERSHIP_H

#include <stdbool.h>

#include "common/base/error.h"

/* The status with which a data directory is refused because another aggregator has it. */
enum { DIRECTORY_IN_USE = MUSTER_E_DENIED };

struct ownership;

/* Makes this process the owner of the open `directory`, and takes a flock on `lock_file` if it can.
 * It waits for an owner that may be dead, for up to a quarter of that one's lease. Fails if the
 * owner is alive. `path` is for messages, and must last. */
int ownership_take(int directory, const char *path, int lock_file, int64_t lease_ms,
                   struct ownership **out, struct muster_error *error);

/* Ends the process if another has taken the directory over. Call it before each change there, on
 * any thread. It makes no system call unless the heartbeat is late. Accepts NULL.
 *
 * Returns false, with errno set, while the disk has had no room for the owner's file. Other hosts
 * cannot see such an owner, so it may remove or shorten files, but must add nothing. */
bool ownership_confirm(struct ownership *ownership);

/* Removes the owner's file, so that a successor need not wait, and frees it. Accepts NULL. */
void ownership_release(struct ownership *ownership);

#endif
