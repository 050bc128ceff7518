/* Non-temporal copies, to memory that is in no cache of this core and that this core will not read.
 * A plain store would first fetch each line, perhaps from another core, and evict the caller's
 * data. */
#ifndef COMMON_BASE_COPY_H
#define COMMON_BASE_COPY_H

#include <string.h>

#include "common/base/base.h"

#ifdef __SSE2__
#include <emmintrin.h>

/* Copies `size` bytes, bypassing the processor's cache for all whole lines of a large copy. */
static inline void copy_past_cache(uint8_t *to, const uint8_t *from, size_t size)
{
    enum { LINE_BYTES = 64, MIN_BYTES = 8 * LINE_BYTES };
    if (size < MIN_BYTES) {
        memcpy(to, from, size);
        return;
    }
    /* Plain stores will follow in these lines, and everything after them would wait. */
    __builtin_prefetch(to + size, 1);
    __builtin_prefetch(to + size + LINE_BYTES, 1);
    size_t done = -(uintptr_t)to % LINE_BYTES;
    memcpy(to, from, done);
    for (; done + LINE_BYTES <= size; done += LINE_BYTES)
        for (size_t i = 0; i < LINE_BYTES / sizeof(__m128i); i++)
            _mm_stream_si128((__m128i *)(to + done) + i,
                             _mm_loadu_si128((const __m128i *)(from + done) + i));
    memcpy(to + done, from + done, size - done);
}

/* Orders earlier calls of copy_past_cache before the store that publishes them to another
 * thread. */
static inline void copy_fence(void)
{
    _mm_sfence();
}
#else
/* Copies `size` bytes with memcpy: without SSE2 there are no stores that bypass the cache. */
static inline void copy_past_cache(uint8_t *to, const uint8_t *from, size_t size)
{
    memcpy(to, from, size);
}

/* Does nothing: without SSE2, copy_past_cache makes only plain stores, which need no fence. */
static inline void copy_fence(void)
{
}
#endif

#endif
