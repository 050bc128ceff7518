#include "common/token/token.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <string.h>

#include "common/base/random.h"

enum { MAC_BYTES = 16, GENERATED_SECRET_BYTES = 32 };

#define JOB_NAME_BYTES "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789._-"

/* Writes the bytes as a C string of lower-case hexadecimal digits, two for each. */
static void write_hex(char *out, const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        snprintf(out + 2 * i, 3, "%02x", bytes[i]);
}

int secret_generate(struct secret *secret, struct muster_error *error)
{
    uint8_t bytes[GENERATED_SECRET_BYTES];
    TRY(random_bytes(bytes, sizeof bytes, error));
    write_hex(secret->text, bytes, sizeof bytes);
    return 0;
}

int token_derive(const struct secret *secret, const char *job,
                 char token[static MAX_TOKEN_BYTES + 1], struct muster_error *error)
{
    const char *owner = job ? job : ADMIN;
    size_t size = strlen(owner);
    if (job && (size == 0 || size > MAX_JOB_NAME_BYTES || strspn(job, JOB_NAME_BYTES) != size))
        return FAIL(error, MUSTER_E_INVALID,
                    "a job's name must be 1 to %d letters, digits, dots, dashes and underscores",
                    MAX_JOB_NAME_BYTES);
    uint8_t mac[EVP_MAX_MD_SIZE];
    if (!HMAC(EVP_sha256(), secret->text, (int)strlen(secret->text), (const uint8_t *)owner, size,
              mac, NULL))
        return FAIL(error, MUSTER_E_SYSTEM, "libcrypto cannot compute HMAC-SHA256");
    snprintf(token, MAX_TOKEN_BYTES + 1, "%s.", owner);
    write_hex(token + size + 1, mac, MAC_BYTES);
    return 0;
}

bool token_claims(const char *token, const char *job)
{
    size_t size = strlen(job);
    return strncmp(token, job, size) == 0 && strrchr(token, '.') == token + size;
}

int token_verify(const struct secret *secret, const char *token,
                 char job[static MAX_JOB_NAME_BYTES + 1], struct muster_error *error)
{
    const char *dot = strrchr(token, '.');
    char right[MAX_TOKEN_BYTES + 1];
    bool admin = token_claims(token, ADMIN);
    snprintf(job, MAX_JOB_NAME_BYTES + 1, "%.*s", dot && !admin ? (int)(dot - token) : 0, token);
    if (token_derive(secret, admin ? NULL : job, right, NULL) != 0 ||
        strlen(token) != strlen(right) || CRYPTO_memcmp(token, right, strlen(right)) != 0)
        return FAIL(error, MUSTER_E_DENIED,
                    "the token is wrong; take MUSTER_TOKEN from this aggregator's address file, or "
                    "from `muster token JOB` on its host, as the user who runs it");
    return 0;
}
