#include "common/wire/codec.h"

#include <stdlib.h>
#include <string.h>

struct codec codec_writer(struct buffer *out)
{
    return (struct codec){.out = out};
}

struct codec codec_reader(const void *bytes, size_t size)
{
    return (struct codec){.in = bytes, .size = size};
}

void codec_free(struct codec *codec)
{
    while (codec->allocations) {
        void **block = codec->allocations;
        codec->allocations = block[0];
        free(block);
    }
}

/* Steps past the next `size` bytes and returns them. If too few are left, it marks the codec as
 * failed. Returns NULL once the codec has failed. */
static const void *read_bytes(struct codec *codec, size_t size)
{
    codec->failed |= size > codec->size - codec->at;
    if (codec->failed)
        return NULL;
    codec->at += size;
    return codec->in + codec->at - size;
}

void codec_raw(struct codec *codec, void *value, size_t size)
{
    if (codec->out) {
        buffer_append(codec->out, value, size);
        return;
    }
    const void *bytes = read_bytes(codec, size);
    if (bytes)
        memcpy(value, bytes, size);
    else
        memset(value, 0, size);
}

void codec_bool(struct codec *codec, bool *value)
{
    uint8_t byte = codec->out && *value;
    CODEC_VALUE(codec, byte);
    if (!codec->out)
        *value = byte != 0;
}

void codec_text(struct codec *codec, const char **text)
{
    if (codec->out) {
        const char *written = *text ? *text : "";
        buffer_append(codec->out, written, strlen(written) + 1);
        return;
    }
    size_t length = strnlen((const char *)codec->in + codec->at, codec->size - codec->at);
    const char *read = read_bytes(codec, length + 1);
    *text = read ? read : "";
}

void codec_optional_text(struct codec *codec, const char **text)
{
    bool present = codec->out && *text;
    codec_bool(codec, &present);
    if (present)
        codec_text(codec, text);
    else if (!codec->out)
        *text = NULL;
}

void codec_align(struct codec *codec)
{
    if (codec->out)
        buffer_append_zeros(codec->out, align8(codec->out->size) - codec->out->size);
    else
        read_bytes(codec, align8(codec->at) - codec->at);
}

void codec_count(struct codec *codec, size_t *count, size_t max)
{
    CODEC_VALUE(codec, *count);
    if (!codec->out && *count > max) {
        codec->failed = true;
        *count = 0;
    }
}

const void *codec_array(struct codec *codec, const void *items, size_t *count, size_t item_size)
{
    codec_count(codec, count, codec->size / item_size);
    codec_align(codec);
    if (codec->out) {
        buffer_append(codec->out, items, *count * item_size);
        return items;
    }
    items = read_bytes(codec, *count * item_size);
    if (!items)
        *count = 0;
    return items;
}

void *codec_list(struct codec *codec, const void *items, size_t *count, size_t item_size)
{
    /* No item is less than an eighth of its size here, which bounds what a message can allocate. */
    codec_count(codec, count, (codec->size - codec->at) / MAX(item_size / 8, 1));
    if (codec->out)
        return (void *)items;
    void **block = calloc(1, sizeof(void *) + *count * item_size);
    if (!block) {
        codec->failed = codec->out_of_memory = true;
        *count = 0;
        return NULL;
    }
    block[0] = codec->allocations;
    codec->allocations = block;
    return block + 1;
}
