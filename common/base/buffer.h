/* A growable array of bytes. After an allocation fails, `failed` stays set and nothing more is
 * appended, so callers check once. */
#ifndef COMMON_BASE_BUFFER_H
#define COMMON_BASE_BUFFER_H

#include <stdbool.h>

#include "common/base/base.h"

/* All zeros is an empty buffer. */
struct buffer {
    uint8_t *data;
    size_t size;
    size_t capacity;
    bool failed;
};

/* Ensures capacity for `extra` bytes past the end, and returns their address, or NULL. The size is
 * unchanged. */
void *buffer_reserve(struct buffer *buffer, size_t extra);

/* Grows the buffer by `extra` uninitialised bytes. Returns their address, or NULL if there is no
 * memory. */
void *buffer_extend(struct buffer *buffer, size_t extra);

void buffer_append(struct buffer *buffer, const void *bytes, size_t size);
void buffer_append_zeros(struct buffer *buffer, size_t size);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2);

/* Appends `separator` unless the buffer is empty. */
void buffer_separate(struct buffer *buffer, const char *separator);

/* The contents as a C string, valid until the buffer changes. It is "(out of memory)" if an
 * allocation has failed. */
const char *buffer_text(struct buffer *buffer);

/* Frees the contents, and leaves the buffer empty and usable. */
void buffer_free(struct buffer *buffer);

#endif
