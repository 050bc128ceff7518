/* Whatever a user could give as a token, an address, a secret file, a time or a list of transports,
 * and whatever a peer could claim as its identity. Each parser gets every input. What one accepts
 * must be sound, and what it refuses must be explained in text that is safe to print. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/setting.h"
#include "common/token/given.h"
#include "common/token/secret.h"
#include "common/transport/set.h"
#include "tests/fuzz/checks.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static const struct secrets secrets = {1, {{FUZZ_SECRET}}};
static struct keyring keyring;
static struct muster_error error;

/* Whether a parser succeeded. If not, `error` must be safe to print. */
static bool accepts(int status)
{
    if (status != 0)
        require_printable(status, &error);
    return status == 0;
}

/* Aborts unless signing the token's claims gives that very token. */
static void require_signed(const struct token *token)
{
    char text[MAX_TOKEN_BYTES + 1];
    struct token again;
    const char *job = token->claims.job[0] ? token->claims.job : NULL;
    require(token_sign(&secrets.list[0], job, token->claims, text, NULL) == 0 &&
            token_parse(text, &again, NULL) == 0);
    require(strcmp(again.identity, token->identity) == 0 &&
            memcmp(again.key, token->key, MAC_BYTES) == 0);
}

static void try_as_token(const char *text)
{
    struct token token;
    if (accepts(token_from_identity(&keyring, text, &token, &error)))
        require_signed(&token);
    struct token_claims claims;
    if (accepts(token_verify(&keyring, text, 0, &claims, &error))) {
        require(token_parse(text, &token, NULL) == 0);
        require_signed(&token);
    }
    char address[MAX_TOKEN_BYTES];
    if (accepts(address_clean(text, "the address", address, sizeof address, &error)))
        require(strstr(text, address) && token_parse(address, &token, NULL) != 0);
}

static void try_as_secret_file(const uint8_t *bytes, size_t size)
{
    int file = memfd_create("secret", MFD_CLOEXEC);
    require(fchmod(file, 0600) == 0 && write(file, bytes, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    struct secrets read;
    if (accepts(secrets_read(path, &read, &error))) {
        require(read.count >= 1 && read.count <= MAX_SECRETS);
        for (size_t i = 0; i < read.count; i++) {
            size_t length = strlen(read.list[i].text);
            require(length >= MIN_SECRET_BYTES && memmem(bytes, size, read.list[i].text, length));
        }
    }
    close(file);
}

static void try_as_flags(const char *text)
{
    int64_t duration_ms;
    if (accepts(setting_duration(text, "--expires", 1000, &duration_ms, &error)))
        require(duration_ms >= 1000 && duration_ms <= MAX_DURATION_MS);
    uint32_t set;
    uint32_t again;
    if (accepts(transport_set_parse(text, "--transports", &set, &error)) && set)
        require(transport_set_parse(transport_set_text(set).text, "", &again, NULL) == 0 &&
                again == set);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    require(keyring.secrets.count || keyring_set(&keyring, &secrets, NULL) == 0);
    char *text = strndup((const char *)bytes, size);
    try_as_token(text);
    try_as_secret_file(bytes, size);
    try_as_flags(text);
    free(text);
    return 0;
}
