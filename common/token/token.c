#include "common/token/token.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

/* In place of a job's name, which cannot contain "@". */
#define ADMIN "@admin"

/* Signed before the claims. 0.1.0 signed a bare job name, which has no space, so none of its
 * tokens, which crossed the network in the clear, reveals a key. */
#define LABEL "muster token "

/* The end of the year 9999. */
#define MAX_TIME INT64_C(253402300799)

static const char *const access_names[ACCESS_KINDS] = {
    [ACCESS_FULL] = "rw", [ACCESS_READ] = "ro", [ACCESS_METRICS] = "metrics"};

/* Whether the first `size` bytes of `text` are a valid job name. */
static bool is_job_name(const char *text, size_t size)
{
    return size > 0 && size <= MAX_JOB_NAME_BYTES && strspn(text, JOB_NAME_BYTES) >= size;
}

static void format_claims(const struct token_claims *claims, char out[static MAX_TOKEN_BYTES + 1])
{
    snprintf(out, MAX_TOKEN_BYTES + 1, "%s.%s.%" PRId64 ".%" PRId64 ".%08" PRIx32,
             claims->job[0] ? claims->job : ADMIN, access_names[claims->access], claims->issued_at,
             claims->expires_at, claims->secret_id);
}

/* Fills in the token's identity and claims from the first `size` bytes of `text`. Returns whether
 * they are exactly what format_claims writes. */
static bool parse_claims(const char *text, size_t size, struct token *out)
{
    *out = (struct token){0};
    if (size > MAX_TOKEN_BYTES)
        return false;
    memcpy(out->identity, text, size);
    const char *fields[4]; /* found from the end, since a job's name may have dots */
    for (size_t i = COUNT_OF(fields); i-- > 0;) {
        const char *dot = memrchr(out->identity, '.', size);
        if (!dot)
            return false;
        fields[i] = dot + 1;
        size = (size_t)(dot - out->identity);
    }
    struct token_claims *claims = &out->claims;
    if (is_job_name(text, size))
        memcpy(claims->job, text, size);
    for (enum token_access access = 0; access < ACCESS_KINDS; access++)
        if (strncmp(fields[0], access_names[access], strcspn(fields[0], ".")) == 0)
            claims->access = access;
    claims->issued_at = strtoll(fields[1], NULL, 10);
    claims->expires_at = strtoll(fields[2], NULL, 10);
    claims->secret_id = (uint32_t)strtoul(fields[3], NULL, 16);
    char again[MAX_TOKEN_BYTES + 1];
    format_claims(claims, again);
    return strcmp(again, out->identity) == 0 &&
           !(claims->job[0] && claims->access == ACCESS_METRICS) && claims->issued_at >= 0 &&
           claims->issued_at <= claims->expires_at && claims->expires_at <= MAX_TIME;
}

/* Computes the token's key from its identity. */
static int compute_key(const struct secret *secret, struct token *token, struct muster_error *error)
{
    char labelled[sizeof LABEL + MAX_TOKEN_BYTES];
    snprintf(labelled, sizeof labelled, LABEL "%s", token->identity);
    return secret_sign(secret, labelled, token->key, error);
}

void token_to_text(const struct token *token, char text[static MAX_TOKEN_BYTES + 1])
{
    char *end = stpcpy(text, token->identity);
    *end = '.';
    write_hex(end + 1, token->key, MAC_BYTES);
}

int token_sign(const struct secret *secret, const char *job, struct token_claims claims,
               char text[static MAX_TOKEN_BYTES + 1], struct muster_error *error)
{
    if (job && !is_job_name(job, strlen(job)))
        return FAIL(error, MUSTER_E_INVALID,
                    "a job's name must be 1 to %d letters, digits, dots, dashes and underscores",
                    MAX_JOB_NAME_BYTES);
    snprintf(claims.job, sizeof claims.job, "%s", job ? job : "");
    TRY(secret_id(secret, &claims.secret_id, error));
    struct token token;
    format_claims(&claims, token.identity);
    TRY(compute_key(secret, &token, error));
    token_to_text(&token, text);
    return 0;
}

int token_derive(const struct secret *secret, const char *job,
                 char text[static MAX_TOKEN_BYTES + 1], struct muster_error *error)
{
    return token_sign(secret, job, (struct token_claims){0}, text, error);
}

int token_parse(const char *text, struct token *out, struct muster_error *error)
{
    const char *dot = strrchr(text, '.');
    size_t size = dot ? (size_t)(dot - text) : 0;
    size_t digits = dot && !dot[1 + strspn(dot + 1, HEX_DIGITS)] ? strlen(dot + 1) : 0;
    bool has_claims = parse_claims(text, size, out);
    if (has_claims && digits == MAC_DIGITS &&
        OPENSSL_hexstr2buf_ex(out->key, MAC_BYTES, NULL, dot + 1, '\0'))
        return 0;
    bool is_admin = size == strlen(ADMIN) && strncmp(text, ADMIN, size) == 0;
    if (!has_claims && digits == RELEASE_0_1_0_MAC_DIGITS && (is_admin || is_job_name(text, size)))
        return FAIL(error, MUSTER_E_DENIED,
                    "the token is from Muster 0.1.0, whose tokens are no longer accepted; make a "
                    "new one with `muster token %s` on the aggregator's host",
                    is_admin ? "--admin" : "JOB");
    return FAIL(error, MUSTER_E_DENIED,
                "the token is wrong: %s; copy the whole line that `muster token JOB` prints",
                has_claims ? "its end is cut off or changed" : "it does not have a token's form");
}

int token_from_identity(struct keyring *keyring, const char *identity, struct token *out,
                        struct muster_error *error)
{
    struct secret secret;
    if (!parse_claims(identity, strlen(identity), out) ||
        keyring_find(keyring, out->claims.secret_id, &secret) < 0)
        return FAIL(error, MUSTER_E_DENIED, WRONG_TOKEN);
    return compute_key(&secret, out, error);
}

const char *token_format_time(int64_t seconds, char out[static TIME_TEXT_BYTES])
{
    struct tm parts;
    strftime(out, TIME_TEXT_BYTES, "%F %T UTC", gmtime_r(&(time_t){seconds}, &parts));
    return out;
}

/* What to give `muster token`, for a token like this one. */
static const char *operand_for(const struct token_claims *claims)
{
    if (claims->job[0])
        return claims->job;
    return claims->access == ACCESS_METRICS ? "--metrics" : "--admin";
}

int token_check_expiry(const struct token_claims *claims, int64_t now_ms,
                       struct muster_error *error)
{
    char time[TIME_TEXT_BYTES];
    if (claims->expires_at && now_ms >= claims->expires_at * 1000)
        return FAIL(error, MUSTER_E_DENIED,
                    "the token expired at %s; make a new one with `muster token %s` on the "
                    "aggregator's host",
                    token_format_time(claims->expires_at, time), operand_for(claims));
    return 0;
}

int token_check_current(struct keyring *keyring, const struct token_claims *claims, int64_t now_ms,
                        struct muster_error *error)
{
    if (keyring_find(keyring, claims->secret_id, NULL) < 0)
        return FAIL(error, MUSTER_E_DENIED,
                    "the token's secret has been retired; make a new token with `muster token %s` "
                    "on the aggregator's host",
                    operand_for(claims));
    return token_check_expiry(claims, now_ms, error);
}

int token_verify(struct keyring *keyring, const char *text, int64_t now_ms,
                 struct token_claims *out, struct muster_error *error)
{
    struct token given;
    struct token right;
    TRY(token_parse(text, &given, error));
    TRY(token_from_identity(keyring, given.identity, &right, error));
    if (CRYPTO_memcmp(given.key, right.key, MAC_BYTES) != 0)
        return FAIL(error, MUSTER_E_DENIED, WRONG_TOKEN);
    *out = right.claims;
    return token_check_current(keyring, out, now_ms, error);
}
