/* Reads or writes the body of a control message. One function describes each message for both
 * directions, so the two cannot drift apart. A failure is remembered; callers check once.
 * The journal's records are built from these calls too, so their encodings never change. */
#ifndef COMMON_WIRE_CODEC_H
#define COMMON_WIRE_CODEC_H

#include "common/base/buffer.h"
#include "common/base/error.h"

struct codec {
    struct buffer *out; /* NULL when reading */
    const uint8_t *in;
    size_t size;
    size_t at;
    bool failed;
    bool out_of_memory; /* it failed for want of memory, through no fault of the bytes */
    void *allocations;  /* made by codec_list, chained */
};

/* A codec that encodes by appending to `out`, whose size must be a multiple of 8. Writing changes
 * nothing it is given. */
struct codec codec_writer(struct buffer *out);

/* A codec that decodes `bytes`. What is read points into `bytes`, which must be 8-aligned. After a
 * failure, values read as zero and text as "". */
struct codec codec_reader(const void *bytes, size_t size);

/* Fails if the codec ran out of memory while it was decoding a message. */
static inline int codec_check_memory(const struct codec *codec, struct muster_error *error)
{
    return codec->out_of_memory ? FAIL_MEMORY(error) : 0;
}

/* Frees the memory that a codec allocated for the lists that it decoded. */
void codec_free(struct codec *codec);

/* Reads or writes a value's bytes as they are. */
void codec_raw(struct codec *codec, void *value, size_t size);
#define CODEC_VALUE(codec, value) codec_raw(codec, &(value), sizeof(value))

/* Reads or writes a bool, as one byte. */
void codec_bool(struct codec *codec, bool *value);
/* Reads or writes a string that ends in NUL. NULL is written as "". */
void codec_text(struct codec *codec, const char **text);
/* Reads or writes a string that may be NULL, as a bool and then any text. */
void codec_optional_text(struct codec *codec, const char **text);

/* Writes zeros, or skips bytes when reading, up to a multiple of 8, so that parts encoded apart can
 * be joined. */
void codec_align(struct codec *codec);

/* Reads or writes a count. Reading fails if it exceeds `max`. */
void codec_count(struct codec *codec, size_t *count, size_t max);

/* Reads or writes `*count`, and then an array of that many plain items. Returns `items` when
 * writing. When reading, returns their address within the codec's bytes, or NULL after a
 * failure. */
const void *codec_array(struct codec *codec, const void *items, size_t *count, size_t item_size);

/* Encodes or decodes `*count`, the length of a list whose items the caller then handles one by one.
 * When encoding, returns `items`. When decoding, returns a zeroed array for the items, which
 * codec_free frees, or NULL if there is no memory. */
void *codec_list(struct codec *codec, const void *items, size_t *count, size_t item_size);

#endif
