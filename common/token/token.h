/* A token is one word, "CLAIMS.MAC". The claims are public, and read
 * "JOB.ACCESS.ISSUED.EXPIRES.SECRET_ID". The MAC is their HMAC-SHA256 under one of the aggregator's
 * secrets, in hexadecimal. TLS takes the claims as its pre-shared identity, and the MAC as its key.
 * Nothing is stored: the secrets alone decide which tokens are valid. No error quotes a token. */
#ifndef COMMON_TOKEN_TOKEN_H
#define COMMON_TOKEN_TOKEN_H

#include "common/base/limits.h"
#include "common/token/keyring.h"

/* The refusal of a token that none of the aggregator's secrets made. */
#define WRONG_TOKEN                                                                                \
    "the token is wrong, or its secret has been retired; take MUSTER_TOKEN from this "             \
    "aggregator's address file, or from `muster token JOB` on its host, as the user who runs it"

#define JOB_NAME_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"
#define HEX_DIGITS "0123456789abcdef"

enum { MAC_DIGITS = 2 * MAC_BYTES, RELEASE_0_1_0_MAC_DIGITS = 32 };

enum token_access {
    ACCESS_FULL,
    ACCESS_READ,
    ACCESS_METRICS, /* it opens /metrics, and nothing else */
    ACCESS_KINDS
};

struct token_claims {
    char job[MAX_JOB_NAME_BYTES + 1]; /* "" in the admin's token, which watches every job */
    enum token_access access;
    int64_t issued_at;  /* in seconds since 1970; 0 if it never expires */
    int64_t expires_at; /* likewise */
    uint32_t secret_id;
};

struct token {
    char identity[MAX_TOKEN_BYTES + 1]; /* the claims as text */
    uint8_t key[MAC_BYTES];
    struct token_claims claims;
};

/* Writes the token with these claims, signed by `secret`, whose id replaces that in the claims.
 * `job` replaces the claims' job, and is NULL for the admin. Fails if it is no valid name. */
int token_sign(const struct secret *secret, const char *job, struct token_claims claims,
               char text[static MAX_TOKEN_BYTES + 1], struct muster_error *error);

/* Writes the token of a job, or for a NULL `job` the admin's, that has full access and never
 * expires. Fails if the job's name is not valid. */
int token_derive(const struct secret *secret, const char *job,
                 char text[static MAX_TOKEN_BYTES + 1], struct muster_error *error);

/* Takes a token apart, without verifying it. Fails with MUSTER_E_DENIED if it is malformed, or is
 * from release 0.1.0. */
int token_parse(const char *text, struct token *out, struct muster_error *error);

/* Writes a token as the text that token_parse takes apart. */
void token_to_text(const struct token *token, char text[static MAX_TOKEN_BYTES + 1]);

/* Computes the token whose claims are the text `identity`. The claims count as verified only once
 * the peer has proved that it has out->key. Fails with WRONG_TOKEN if the identity is malformed,
 * or names no secret of the keyring. Safe on any thread. */
int token_from_identity(struct keyring *keyring, const char *identity, struct token *out,
                        struct muster_error *error);

/* Fails with MUSTER_E_DENIED if the token has expired at `now_ms`, a time since 1970. */
int token_check_expiry(const struct token_claims *claims, int64_t now_ms,
                       struct muster_error *error);

/* Fails with MUSTER_E_DENIED if verified claims have expired at `now_ms`, a time since 1970, or
 * their secret has left the keyring. Safe on any thread. */
int token_check_current(struct keyring *keyring, const struct token_claims *claims, int64_t now_ms,
                        struct muster_error *error);

/* For a token that came whole, as over HTTP: parses it, checks its MAC in constant time and that it
 * is current at `now_ms`, a time since 1970, and gives its claims. Safe on any thread. */
int token_verify(struct keyring *keyring, const char *text, int64_t now_ms,
                 struct token_claims *out, struct muster_error *error);

enum { TIME_TEXT_BYTES = 32 };

/* Writes a time in seconds since 1970 as "2026-01-31 12:00:00 UTC", and returns `out`. */
const char *token_format_time(int64_t seconds, char out[static TIME_TEXT_BYTES]);

#endif
