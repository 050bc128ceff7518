/* How a worker outlives its token. It reads MUSTER_TOKEN_FILE again once a lease, more often near
 * the token's end, and whenever the token is refused. It logs in to the same session with a new
 * token that it finds there. If it finds none, rank 0 says so in time, and at the expiry pushes
 * begin to fail, while the aggregator still takes those that were made. All dates are by the
 * aggregator's clock. */
#ifndef WORKER_API_RENEWAL_H
#define WORKER_API_RENEWAL_H

#include <stdatomic.h>

#include "worker/api/token_file.h"
#include "worker/core/client.h"

struct renewal {
    int64_t job_ends_at; /* the scheduler's time limit, in seconds since 1970, or 0 */
    struct token_file file;
    bool follows_file;     /* the file has had a token that the client logged in with */
    int64_t read_at;       /* when the file was read last */
    uint64_t logins;       /* the client's, when `accepted` was set */
    struct token accepted; /* to go back to if a new one is refused */
    struct token refused;  /* the last to be */
    int64_t refused_at;
    char job[MAX_JOB_NAME_BYTES + 1];
    _Atomic int64_t expired_at; /* the token's expiry once that has come, and else 0 */
};

/* Readies a zeroed renewal from the environment, for a client that has its first token. */
void renewal_init(struct renewal *renewal, const struct client *client);

/* Call after each step of the client, with its lock. Returns the time at which to step both
 * again, or NEVER. */
int64_t renewal_step(struct renewal *renewal, struct client *client, int64_t now);

/* For a client whose token has been refused: gives it another to try, and returns whether there
 * was one, or may be one in a file that is still being read. Needs the client's lock. */
bool renewal_replace_refused(struct renewal *renewal, struct client *client, int64_t now);

/* Fails with the message for an expired token. Call only if `expired_at` was found set, and pass
 * its value. Needs no lock. */
int renewal_fail_expired(const struct renewal *renewal, int64_t expired_at,
                         struct muster_error *error);

#endif
