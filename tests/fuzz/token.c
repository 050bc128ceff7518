/* A libFuzzer target for the text in which a client looks for its token. What is found must be a
 * whole token of that text, and a refusal must quote none of it. */
#include "common/token/given.h"
#include "tests/fuzz/checks.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    char text[8 * KIB] = "";
    memcpy(text, bytes, MIN(size, sizeof text - 1));
    char found[MAX_TOKEN_BYTES + 1];
    char again[MAX_TOKEN_BYTES + 1];
    struct muster_error error = {0};
    struct token token;
    int status = token_find(text, "the input", found, &error);
    if (status != 0) {
        require_printable(status, &error);
        require(!token_or_secret_is_in(error.message));
        return 0;
    }
    require(strstr(text, found) && token_parse(found, &token, NULL) == 0);
    token_to_text(&token, again);
    require(strcmp(found, again) == 0);
    require(address_clean(found, "the input", again, sizeof again, NULL) != 0);
    return 0;
}
