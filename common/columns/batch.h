/* The encoding of a batch of rows: what a push sends, the store keeps and a read returns.
 * It describes itself and holds no pointers, so it can be used in place wherever it lies. */
#ifndef COMMON_COLUMNS_BATCH_H
#define COMMON_COLUMNS_BATCH_H

#include "common/columns/column.h"

struct batch_header {
    uint32_t rows;
    uint32_t column_count;
};

/* The optional parts of an encoded column. */
enum { HAS_VALID = 1 << 0, HAS_ELEMENT_VALID = 1 << 1, HAS_LOGICAL_TYPE = 1 << 2 };

/* Followed by the name and logical type with their NULs, shape, valid, element_valid, starts,
 * offsets and data, each padded to 8. */
struct column_header {
    uint8_t type;
    uint8_t flags;
    uint8_t ndim;
    uint8_t parts;
    uint32_t name_size;
};

_Static_assert(sizeof(struct batch_header) == 8, "wire layout changed");
_Static_assert(sizeof(struct column_header) == 8, "wire layout changed");

/* Receives a batch's encoded bytes in order. A sink that fails remembers it and ignores the
 * rest. */
struct sink {
    void (*write)(struct sink *sink, const void *bytes, size_t size);
    /* Takes the data of a MUSTER_DEVICE column. NULL in a sink that never sees one. */
    void (*write_device)(struct sink *sink, const struct column *column, size_t size);
    /* Optional: `room` bytes at `at` that the encoder may fill with no call, as in stdio. The sink
     * learns of them only at its next call, so it must keep the batch's last byte out of this
     * space. */
    uint8_t *at;
    size_t room;
};

/* How many bytes these columns take when encoded as a batch. */
size_t batch_size(int64_t rows, const struct column *columns, size_t count);

/* Encodes the columns as a batch, into the sink. */
void batch_encode(int64_t rows, const struct column *columns, size_t count, struct sink *sink);

/* Validates and gives a batch's counts of rows and columns. `bytes` is untrusted, and must be
 * 8-aligned. */
int batch_decode_header(const void *bytes, size_t size, struct batch_header *out,
                        struct muster_error *error);

/* Validates a whole untrusted batch of rows, and fills in `out`, which has room for the header's
 * count of columns, with views that point into `bytes`. `bytes` must be 8-aligned, and must not
 * change while the views exist. */
int batch_decode_columns(const void *bytes, size_t size, struct column *out,
                         struct muster_error *error);

/* Where the batch begins whose columns batch_decode_columns has put in `columns`. */
static inline const uint8_t *batch_of_columns(const struct column *columns)
{
    return (const uint8_t *)columns->name - sizeof(struct column_header) -
           sizeof(struct batch_header);
}

#endif
