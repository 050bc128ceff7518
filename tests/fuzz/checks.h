/* What the fuzzers of parsers ask of every outcome. */
#ifndef TESTS_FUZZ_CHECKS_H
#define TESTS_FUZZ_CHECKS_H

#include <stdlib.h>
#include <string.h>

#include "common/base/error.h"
#include "common/base/text.h"

/* It signed the tokens and the handshakes in the corpora. */
#define FUZZ_SECRET "the secret of the fuzzers"

static inline void require(bool condition)
{
    if (!condition)
        abort();
}

/* Aborts unless the error of a call that returned `status` is text that is safe to print. */
static inline void require_printable(int status, const struct muster_error *error)
{
    require(error->code == status && text_is_utf8(error->message, strlen(error->message)));
    for (const char *at = error->message; *at; at++)
        require((uint8_t)*at >= ' ');
}

#endif
