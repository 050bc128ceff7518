/* The columns that a dataset has seen, and the rules for what a later push may hold.
 * A worker applies them to its own pushes, to refuse at once; the aggregator, to all ranks'. */
#ifndef COMMON_COLUMNS_SCHEMA_H
#define COMMON_COLUMNS_SCHEMA_H

#include "common/base/limits.h"
#include "common/columns/column.h"

#define DEFAULT_KEY "id"
#define KEEP_COLUMN "keep"

/* Which columns identify a row. With no names, DEFAULT_KEY does if it is pushed, unless `none`. */
struct key_spec {
    bool none;
    size_t count;
    const char *names[MAX_KEY_COLUMNS];
};

struct field_type {
    uint8_t type;
    uint8_t ndim;
    bool widens;              /* only MUSTER_WIDEN integers so far */
    uint32_t rank;            /* who set the type */
    uint64_t largest_integer; /* the magnitude that widening has to keep exact */
};

struct field {
    char *name;
    int32_t parent; /* an earlier field, or -1 */
    bool is_key;
    bool is_keep;
    struct field_type settled;
    struct field_type proposed; /* during schema_admit */
    uint64_t proposed_in;       /* the admission that `proposed` belongs to */
    uint64_t pushed_in;         /* the last admission that had a column of this name */
};

/* Start from {.key = ...}; the key must outlive the schema. A field keeps its index. */
struct schema {
    const struct key_spec *key;
    struct field *fields;
    size_t count;
    size_t capacity;
    uint64_t admissions;
};

/* Takes in the columns of one push, all or none, and gives each one's index in `fields`. */
int schema_admit(struct schema *schema, const struct column *columns, size_t count, uint32_t rank,
                 uint16_t *indices, struct muster_error *error);

/* Forgets types but keeps indices, so that the pushes that still count can be admitted again. */
void schema_reset_types(struct schema *schema);

void schema_free(struct schema *schema);

int key_spec_check(const struct key_spec *key, struct muster_error *error);

/* Copies the names too; key_spec_free frees them. */
int key_spec_copy(const struct key_spec *key, struct key_spec *out, struct muster_error *error);
void key_spec_free(struct key_spec *key);

/* The names that make the key, with the default filled in. */
size_t key_spec_names(const struct key_spec *key, const char *const **names);

#endif
