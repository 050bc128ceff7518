/* Tells a client's first request from its repeats, so that one who polls or reads page by page
 * leaves one audit line, and not one for each request. */
#ifndef SERVER_ADMIN_REPEATS_H
#define SERVER_ADMIN_REPEATS_H

#include "server/base/audit.h"

/* Start from all zeros. It remembers the last MAX_ADMIN_CLIENTS requests that were no repeats. */
struct repeats {
    struct {
        char key[PEER_TEXT_BYTES + MAX_TOKEN_BYTES + MAX_JOB_NAME_BYTES + MAX_NAME_BYTES];
        int64_t until;
    } firsts[MAX_ADMIN_CLIENTS];
    size_t count; /* of all so far */
};

/* Whether this is the first time in AUDIT_REPEAT_MS that the client's host has come with that
 * token, and for the dataset that `topic` names, if any. The client must have claims. */
bool repeats_is_first(struct repeats *repeats, struct audit_client client, struct log_topic topic,
                      int64_t now);

#endif
