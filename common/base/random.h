#ifndef COMMON_BASE_RANDOM_H
#define COMMON_BASE_RANDOM_H

#include <sys/random.h>

#include "common/base/error.h"

/* Fills `out`, of at most 256 bytes, with bytes that are fit for secrets. */
static inline int random_bytes(void *out, size_t size, struct muster_error *error)
{
    return getentropy(out, size) == 0 ? 0 : FAIL_ERRNO(error, "cannot get random bytes");
}

#endif
