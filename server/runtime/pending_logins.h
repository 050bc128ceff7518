/* Counts the connections that have yet to log in. Anyone can open those, so they are limited, to
 * leave descriptors for the workers and the journal. At the limit, new connections wait in the
 * kernel's queue, and slow ones are closed to make room. Any thread may call these. */
#ifndef SERVER_RUNTIME_PENDING_LOGINS_H
#define SERVER_RUNTIME_PENDING_LOGINS_H

#include <stdatomic.h>

#include "common/base/base.h"
#include "common/base/limits.h"
#include "server/runtime/process_limits.h"

/* How long a connection has to log in, while the limit is reached. */
enum { CROWDED_LOGIN_MS = 1000 };

struct pending_logins {
    size_t limit;
    atomic_size_t count;
    _Atomic int64_t crowded_until;
};

/* Sets the limit, to a quarter of the process's limit on open files at most. */
static inline void pending_logins_init(struct pending_logins *logins)
{
    logins->limit = MIN(process_descriptor_limit() / 4, MAX_PENDING_LOGINS);
}

/* Whether the limit is reached, counting `accepted` more connections. If so, slow connections are
 * closed for the next CROWDED_LOGIN_MS. */
static inline bool pending_logins_check_full(struct pending_logins *logins, size_t accepted,
                                             int64_t now)
{
    bool is_full = logins->count + accepted >= logins->limit;
    if (is_full)
        logins->crowded_until = now + CROWDED_LOGIN_MS;
    return is_full;
}

#endif
