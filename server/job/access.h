/* What a client's verified token lets it do, and until when.
 *
 * A retired token ends at once, as does a reader's at its expiry. A rank has one more lease after
 * its token's expiry, in which it can only deliver the rows that it has pushed, and end its
 * datasets. */
#ifndef SERVER_JOB_ACCESS_H
#define SERVER_JOB_ACCESS_H

#include "server/job/session.h"

#define READ_ONLY_REFUSAL                                                                          \
    "the token is read-only; to open, push, publish or remove, use one that `muster token JOB` "   \
    "made without --read-only"

/* For how long after its token's expiry a client that has a session may stay. */
static inline int64_t access_grace_ms(const struct aggregator *aggregator, bool is_rank)
{
    return is_rank ? aggregator->lease_ms : 0;
}

/* Fails if the token has expired at `now`, or its secret is retired. Counts the use of a secret
 * that no longer signs. */
int access_check_token(struct aggregator *aggregator, const struct token_claims *claims,
                       int64_t now, struct muster_error *error);

/* As access_check_token, for a token that came whole and is yet to be verified. Gives its claims.
 */
int access_verify_token(struct aggregator *aggregator, const char *text, int64_t now,
                        struct token_claims *out, struct muster_error *error);

/* Fails unless the token allows a request of this type at `now`. */
int access_check_request(struct aggregator *aggregator, const struct token_claims *claims,
                         uint32_t type, int64_t now, struct muster_error *error);

/* When a connection's token was last found good, so that few of its steps need check it. */
struct token_check {
    uint64_t keyring_version;
    int64_t good_until;
};

/* Fails, and logs why, if a connected session's token no longer lets it stay. Logs that a job uses
 * a secret that no longer signs, once after each change of the secrets. Needs no lock. */
int access_check_session(const struct session *session, const struct token_claims *claims,
                         struct token_check *last, int64_t now, struct muster_error *error);

#endif
