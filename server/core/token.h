/* A token is "JOB.MAC", where MAC is derived from the job's name and the aggregator's secret.
 * Nothing is stored: the secret alone decides which tokens are good, and each for one job. */
#ifndef SERVER_CORE_TOKEN_H
#define SERVER_CORE_TOKEN_H

#include "common/error.h"
#include "common/limits.h"

enum { MIN_SECRET_BYTES = 16, MAX_SECRET_BYTES = 256 };

struct secret {
    char text[MAX_SECRET_BYTES + 1];
};

int secret_generate(struct secret *secret, struct muster_error *error);

int token_derive(const struct secret *secret, const char *job,
                 char token[static MAX_TOKEN_BYTES + 1], struct muster_error *error);

/* Compares in constant time. The error never quotes the token. */
int token_verify(const struct secret *secret, const char *token,
                 char job[static MAX_JOB_NAME_BYTES + 1], struct muster_error *error);

#endif
