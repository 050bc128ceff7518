#include "common/metrics/engine/keys.h"

#include "common/base/vectors.h"

/* Whether any key lies outside lowest .. lowest + span. It does not stop early, so that it can be
 * vectorised. */
VECTORISED static bool any_outside(const uint64_t *keys, size_t count, uint64_t lowest,
                                   uint64_t span)
{
    size_t outside = 0;
    for (size_t i = 0; i < count; i++)
        outside += keys[i] - lowest > span;
    return outside;
}

size_t keys_find_nan(uint32_t type, const uint64_t *keys, size_t count)
{
    if (!type_is_float(type))
        return count;
    uint64_t infinity = type == MUSTER_F16    ? 0x7C00
                        : type == MUSTER_BF16 ? 0x7F80
                        : type == MUSTER_F32  ? 0x7F800000
                                              : 0x7FF0000000000000;
    uint64_t lowest = key_of_zero(type) - infinity;
    size_t at = any_outside(keys, count, lowest, 2 * infinity) ? 0 : count;
    while (at < count && keys[at] - lowest <= 2 * infinity)
        at++;
    return at;
}
