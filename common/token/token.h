/* A token is "JOB.MAC", where MAC is derived from the job's name and the aggregator's secret.
 * Nothing is stored: the secret alone decides which tokens are good, and each for one job.
 * The admin's has ADMIN, which no job can be named, in the job's place. */
#ifndef COMMON_TOKEN_TOKEN_H
#define COMMON_TOKEN_TOKEN_H

#include "common/base/error.h"
#include "common/base/limits.h"

#define ADMIN "@admin"

enum { MIN_SECRET_BYTES = 16, MAX_SECRET_BYTES = 256 };

struct secret {
    char text[MAX_SECRET_BYTES + 1];
};

int secret_generate(struct secret *secret, struct muster_error *error);

/* A NULL `job` gives the admin's token. */
int token_derive(const struct secret *secret, const char *job,
                 char token[static MAX_TOKEN_BYTES + 1], struct muster_error *error);

/* Whether it says that it is for that job, or for ADMIN. This proves nothing. */
bool token_claims(const char *token, const char *job);

/* Compares in constant time, and gives "" for the admin. The error never quotes the token. */
int token_verify(const struct secret *secret, const char *token,
                 char job[static MAX_JOB_NAME_BYTES + 1], struct muster_error *error);

#endif
