#include "common/token/token.h"

#include <stdio.h>

#include "tests/support/c/expect.h"

/* From `printf 'muster token CLAIMS' | openssl dgst -sha256 -hmac 0123456789abcdef`. */
#define CLAIMS "my.job.ro.100.200.52fba184"
#define MAC "7e0c77570e5d63f60d508df78783d683f6fb2672db1c4e22cda14e2dd853f0b8"

static const struct secrets secrets = {2, {{"the secret that signs now"}, {"0123456789abcdef"}}};
static struct keyring keyring;

Test(token, is_its_claims_and_their_hmac)
{
    char text[MAX_TOKEN_BYTES + 1];
    struct token_claims claims = {.access = ACCESS_READ, .issued_at = 100, .expires_at = 200};
    OK(token_sign(&secrets.list[1], "my.job", claims, text, &error));
    SAME_TEXT(text, CLAIMS "." MAC);
    struct token parsed;
    struct token computed;
    OK(token_parse(text, &parsed, &error));
    SAME_TEXT(parsed.identity, CLAIMS);
    SAME_TEXT(parsed.claims.job, "my.job");
    EQUAL(parsed.claims.access, ACCESS_READ);
    OK(keyring_set(&keyring, &secrets, &error));
    OK(token_from_identity(&keyring, CLAIMS, &computed, &error));
    EQUAL(memcmp(parsed.key, computed.key, MAC_BYTES), 0);
    FAILS(token_derive(&secrets.list[0], "../job", text, &error), MUSTER_E_INVALID, "letters");
    FAILS(token_derive(&secrets.list[0], "@admin", text, &error), MUSTER_E_INVALID, "letters");
}

Test(token, ends_at_its_expiry_or_with_its_secret)
{
    struct token_claims claims;
    OK(keyring_set(&keyring, &secrets, &error));
    OK(token_verify(&keyring, CLAIMS "." MAC, 199999, &claims, &error));
    FAILS(token_verify(&keyring, CLAIMS "." MAC, 200000, &claims, &error), MUSTER_E_DENIED,
          "expired at 1970-01-01 00:03:20 UTC; make a new one with `muster token my.job");
    OK(keyring_set(&keyring, &(struct secrets){1, {secrets.list[0]}}, &error));
    FAILS(token_check_current(&keyring, &claims, 0, &error), MUSTER_E_DENIED, "been retired");
    FAILS(token_verify(&keyring, CLAIMS "." MAC, 0, &claims, &error), MUSTER_E_DENIED, "retired");
}

Test(token, is_refused_with_any_byte_changed_or_its_end_cut)
{
    struct token_claims claims;
    OK(keyring_set(&keyring, &secrets, &error));
    for (size_t i = 0; i < strlen(CLAIMS "." MAC); i++) {
        for (int byte = 0; byte < 256; byte++) {
            char text[] = CLAIMS "." MAC;
            if (text[i] == (char)byte)
                continue;
            text[i] = (char)byte;
            FAILS(token_verify(&keyring, text, 0, &claims, &error), MUSTER_E_DENIED,
                  "the token is");
        }
    }
}

Test(token, from_release_0_1_0_gets_the_upgrade_step)
{
    struct token token;
    FAILS(token_parse("my.job.905518b8bb7d026b8c153c1c2dbbfa86", &token, &error), MUSTER_E_DENIED,
          "0.1.0, whose tokens are no longer accepted; make a new one with `muster token JOB`");
    FAILS(token_parse("@admin.905518b8bb7d026b8c153c1c2dbbfa86", &token, &error), MUSTER_E_DENIED,
          "`muster token --admin`");
}
