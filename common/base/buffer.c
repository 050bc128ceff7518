#include "common/base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *buffer_reserve(struct buffer *buffer, size_t extra)
{
    if (buffer->failed)
        return NULL;
    if (!buffer->data || extra > buffer->capacity - buffer->size) {
        size_t capacity = MAX(buffer->size + extra, 2 * buffer->capacity + 64);
        uint8_t *data = extra < SIZE_MAX / 4 ? realloc(buffer->data, capacity) : NULL;
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    return buffer->data + buffer->size;
}

void *buffer_extend(struct buffer *buffer, size_t extra)
{
    void *space = buffer_reserve(buffer, extra);
    if (space)
        buffer->size += extra;
    return space;
}

void buffer_append(struct buffer *buffer, const void *bytes, size_t size)
{
    void *space = buffer_extend(buffer, size);
    if (space && size)
        memcpy(space, bytes, size);
}

void buffer_append_zeros(struct buffer *buffer, size_t size)
{
    void *space = buffer_extend(buffer, size);
    if (space)
        memset(space, 0, size);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *space = buffer_reserve(buffer, length + 1);
    if (!space)
        return;
    va_start(arguments, format);
    vsnprintf(space, length + 1, format, arguments);
    va_end(arguments);
    buffer->size += length;
}

void buffer_separate(struct buffer *buffer, const char *separator)
{
    if (buffer->size)
        buffer_append(buffer, separator, strlen(separator));
}

const char *buffer_text(struct buffer *buffer)
{
    char *end = buffer_reserve(buffer, 1);
    if (!end)
        return "(out of memory)";
    *end = '\0';
    return (const char *)buffer->data;
}

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}
