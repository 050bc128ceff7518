#include "common/token/keyring.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "common/base/random.h"
#include "common/token/providers.h"

enum { GENERATED_SECRET_BYTES = 32 };

void write_hex(char *out, const uint8_t *bytes, size_t size)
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

int secret_sign(const struct secret *secret, const char *text, uint8_t mac[static MAC_BYTES],
                struct muster_error *error)
{
    if (!EVP_Q_mac(own_providers(), "HMAC", NULL, "SHA256", NULL, secret->text,
                   strlen(secret->text), (const uint8_t *)text, strlen(text), mac, MAC_BYTES, NULL))
        return FAIL(error, MUSTER_E_SYSTEM,
                    "OpenSSL cannot compute HMAC-SHA256; mend its openssl.cnf, or set "
                    "OPENSSL_CONF=/dev/null");
    return 0;
}

int secret_id(const struct secret *secret, uint32_t *id, struct muster_error *error)
{
    uint8_t mac[MAC_BYTES];
    TRY(secret_sign(secret, "muster secret id", mac, error));
    *id = (uint32_t)mac[0] << 24 | (uint32_t)mac[1] << 16 | (uint32_t)mac[2] << 8 | mac[3];
    return 0;
}

int keyring_set(struct keyring *keyring, const struct secrets *secrets, struct muster_error *error)
{
    uint32_t ids[MAX_SECRETS] = {0};
    for (size_t i = 0; i < secrets->count; i++)
        TRY(secret_id(&secrets->list[i], &ids[i], error));
    pthread_mutex_lock(&keyring->mutex);
    keyring->secrets = *secrets;
    memcpy(keyring->ids, ids, sizeof ids);
    keyring->version++;
    pthread_mutex_unlock(&keyring->mutex);
    return 0;
}

int keyring_find(struct keyring *keyring, uint32_t id, struct secret *out)
{
    int position = -1;
    pthread_mutex_lock(&keyring->mutex);
    for (size_t i = 0; position < 0 && i < keyring->secrets.count; i++)
        if (keyring->ids[i] == id)
            position = (int)i;
    if (position >= 0 && out)
        *out = keyring->secrets.list[position];
    pthread_mutex_unlock(&keyring->mutex);
    return position;
}
