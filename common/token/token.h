/* A token is "JOB.MAC", where MAC is derived from the job's name and the aggregator's secret.
 * Nothing is stored: the secret alone decides which tokens are valid, and each is valid for one
 * job. The admin's token has ADMIN in place of JOB, which no job can be named. */
#ifndef COMMON_TOKEN_TOKEN_H
#define COMMON_TOKEN_TOKEN_H

#include "common/base/error.h"
#include "common/base/limits.h"

#define ADMIN "@admin"

enum { MIN_SECRET_BYTES = 16, MAX_SECRET_BYTES = 256 };

struct secret {
    char text[MAX_SECRET_BYTES + 1];
};

/* Fills in a new random secret. */
int secret_generate(struct secret *secret, struct muster_error *error);

/* Computes the access token "JOB.MAC" of a job, or for a NULL `job` the admin's, as an HMAC under
 * the secret. Fails if the job's name is not valid. */
int token_derive(const struct secret *secret, const char *job,
                 char token[static MAX_TOKEN_BYTES + 1], struct muster_error *error);

/* Whether a token, which has the form "JOB.MAC", names `job`. Pass ADMIN to ask about the admin's
 * token. It does not verify the MAC. */
bool token_claims(const char *token, const char *job);

/* Fails unless a token, "JOB.MAC", was derived from this secret, which it checks in constant time.
 * Writes the job's name to `job`, or "" for the admin's token. The error never quotes the token. */
int token_verify(const struct secret *secret, const char *token,
                 char job[static MAX_JOB_NAME_BYTES + 1], struct muster_error *error);

#endif
