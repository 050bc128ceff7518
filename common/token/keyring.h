/* The secrets from which an aggregator's tokens are made. */
#ifndef COMMON_TOKEN_KEYRING_H
#define COMMON_TOKEN_KEYRING_H

#include <pthread.h>
#include <stdatomic.h>

#include "common/base/error.h"

enum { MIN_SECRET_BYTES = 16, MAX_SECRET_BYTES = 256, MAX_SECRETS = 8, MAC_BYTES = 32 };

struct secret {
    char text[MAX_SECRET_BYTES + 1];
};

/* The first signs new tokens. The others are older, and their tokens are still accepted. */
struct secrets {
    size_t count;
    struct secret list[MAX_SECRETS];
};

/* Secrets that any thread may use while another replaces them. All zeros is an empty one. */
struct keyring {
    pthread_mutex_t mutex;
    struct secrets secrets;
    uint32_t ids[MAX_SECRETS];
    _Atomic uint64_t version; /* grows whenever the secrets are replaced */
};

/* Fills in a new random secret. */
int secret_generate(struct secret *secret, struct muster_error *error);

/* Computes the HMAC-SHA256 of `text` under the secret. */
int secret_sign(const struct secret *secret, const char *text, uint8_t mac[static MAC_BYTES],
                struct muster_error *error);

/* Computes the public number by which a token names its secret. */
int secret_id(const struct secret *secret, uint32_t *id, struct muster_error *error);

/* Replaces the keyring's secrets. On failure it keeps those that it had. */
int keyring_set(struct keyring *keyring, const struct secrets *secrets, struct muster_error *error);

/* Returns the position in the keyring of the secret with this id, 0 for the one that signs, or -1
 * if there is none. Copies the secret to `out`, unless that is NULL. */
int keyring_find(struct keyring *keyring, uint32_t id, struct secret *out);

/* Writes the bytes as a C string of lower-case hexadecimal digits, two for each. */
void write_hex(char *out, const uint8_t *bytes, size_t size);

#endif
