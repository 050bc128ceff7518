/* Appending to a buffer with no function call while it has capacity, for encoders that append a
 * few bytes at a time. */
#ifndef COMMON_BASE_BUFFER_INLINE_H
#define COMMON_BASE_BUFFER_INLINE_H

#include <string.h>

#include "common/base/buffer.h"

/* Ensures capacity for `size` bytes past the buffer's end, and returns their address, or NULL. The
 * buffer's size is unchanged. It is an inline buffer_reserve. */
static inline char *buffer_space(struct buffer *out, size_t size)
{
    return out->capacity - out->size > size ? (char *)out->data + out->size
                                            : buffer_reserve(out, size);
}

/* Appends bytes to the buffer, with no function call while they fit its capacity. */
static inline void buffer_put(struct buffer *out, const void *bytes, size_t size)
{
    char *space = buffer_space(out, size);
    if (space && size) {
        memcpy(space, bytes, size);
        out->size += size;
    }
}

/* Appends a C string without its NUL. */
static inline void buffer_put_text(struct buffer *out, const char *text)
{
    buffer_put(out, text, strlen(text));
}

#endif
