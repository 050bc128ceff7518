/* The encoding of a batch of rows: what a push sends, the store keeps and a read returns.
 * It describes itself and holds no pointers, so it can be used in place wherever it lies. */
#ifndef COMMON_COLUMNS_BATCH_H
#define COMMON_COLUMNS_BATCH_H

#include "common/columns/column.h"

struct batch_header {
    uint32_t rows;
    uint32_t column_count;
};

/* Followed by the name with its NUL, shape, valid, starts, offsets and data, each padded to 8. */
struct column_header {
    uint8_t type;
    uint8_t flags;
    uint8_t ndim;
    uint8_t has_valid;
    uint32_t name_size;
};

_Static_assert(sizeof(struct batch_header) == 8, "wire layout changed");
_Static_assert(sizeof(struct column_header) == 8, "wire layout changed");

/* Takes the encoded bytes in order. A sink that fails remembers it and ignores the rest. */
struct sink {
    void (*write)(struct sink *sink, const void *bytes, size_t size);
    /* Takes the data of a MUSTER_DEVICE column. NULL in a sink that never sees one. */
    void (*write_device)(struct sink *sink, const struct column *column, size_t size);
    /* Optional: where a few bytes may be put with no call, as in stdio. The sink must count those
     * when it is next called, and so always leave the last byte for that. */
    uint8_t *at;
    size_t room;
};

size_t batch_size(int64_t rows, const struct column *columns, size_t count);
void batch_encode(int64_t rows, const struct column *columns, size_t count, struct sink *sink);

/* Decoding trusts nothing. `bytes` must be 8-aligned, and must not change while views exist. */
int batch_decode_header(const void *bytes, size_t size, struct batch_header *out,
                        struct muster_error *error);

/* Fills in header.column_count views. */
int batch_decode_columns(const void *bytes, size_t size, struct column *out,
                         struct muster_error *error);

#endif
