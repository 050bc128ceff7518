/* The columns that a dataset has seen, and the rules for what a later push may hold.
 * A worker applies them to its own pushes, to refuse at once; the aggregator, to all ranks'. */
#ifndef COMMON_COLUMNS_SCHEMA_H
#define COMMON_COLUMNS_SCHEMA_H

#include "common/base/limits.h"
#include "common/columns/logical.h"
#include "common/columns/number.h"

#define DEFAULT_KEY "id"

/* The column that was every dataset's mask in release 0.1.0. */
#define FORMER_MASK "keep"

/* Which columns identify a row. With no names, DEFAULT_KEY does if it is pushed, unless `none`. */
struct key_spec {
    bool none;
    size_t count;
    const char *names[MAX_KEY_COLUMNS];
};

struct field_type {
    uint8_t type;
    uint8_t ndim;
    /* Until a push has a value, the type is only that of missing or empty rows, and any other
     * replaces it. Until one has an element, even a missing one, so do more dimensions. */
    bool has_values;
    bool has_elements;
    /* Some rows are lists of JSON values, so all are read as such. The other members describe the
     * other rows, which must agree as if there were none. */
    bool has_json_lists;
    /* Some push had only f64 NaNs, which is how pandas gives missing values of any type. The other
     * members describe the other pushes. */
    bool has_nan_pushes;
    bool widens;   /* all values so far are MUSTER_WIDEN integers, so the type may yet change */
    uint32_t rank; /* the rank whose push set the type */
    /* The largest magnitude of such integers or of times, which another type or unit must hold. */
    uint64_t largest_integer;
    char logical[MAX_LOGICAL_TYPE_BYTES + 1]; /* "" for none */
};

/* Whether a field has pushes of only NaNs, and f64 holds all its other values. If it does not,
 * those pushes' rows are missing. */
static inline bool field_type_keeps_nans(const struct field_type *type)
{
    return type->has_nan_pushes && type->ndim == 0 &&
           (!type->has_values || type->type == MUSTER_F64 ||
            (type->widens && type->largest_integer <= float_exact_limit(MUSTER_F64)));
}

/* The type of the elements that a field is read with. */
static inline uint8_t field_type_element(const struct field_type *type)
{
    if (field_type_keeps_nans(type))
        return MUSTER_F64;
    return type->has_json_lists ? MUSTER_JSON : type->type;
}

/* A field's logical type, or NULL if it has none. */
static inline const char *field_type_logical(const struct field_type *type)
{
    bool replaced = type->has_json_lists || field_type_keeps_nans(type);
    return type->logical[0] && !replaced ? type->logical : NULL;
}

/* The name of an int64 column that says which dataset the rows' ids are indices into. Its high 32
 * bits are the index at which the rank's slice of that dataset begins, and the low ones are a
 * digest of the slice. Rows with one key conflict if their slices begin alike and differ. */
#define ORIGIN_COLUMN "muster:origin"

struct field {
    char *name;
    int32_t parent; /* an earlier field, or -1 */
    bool is_key;
    bool is_mask;
    bool is_padding; /* MUSTER_PADDING_COLUMN */
    bool is_origin;  /* ORIGIN_COLUMN */
    struct field_type committed;
    struct field_type proposed; /* what `committed` becomes if the current push is accepted */
    uint64_t proposed_in;       /* the admission that `proposed` belongs to */
    uint64_t pushed_in;         /* the last admission that had a column of this name */
};

/* Whether a field is the mask, the padding column or the origin column. Those only mark rows, and
 * so are left out of results. */
static inline bool field_is_hidden(const struct field *field)
{
    return field->is_mask || field->is_padding || field->is_origin;
}

/* Start from the key and the mask, which must outlive the schema. A field keeps its index. */
struct schema {
    const struct key_spec *key;
    const char
        *mask; /* the bool column that drops the rows where it is false; "" or NULL for none */
    struct field *fields;
    size_t count;
    size_t capacity;
    uint64_t admissions;
};

/* Checks the names and types of the columns that `rank` pushed against a dataset's schema, and adds
 * new fields or widens types to suit. A failure leaves the schema unchanged. Sets `indices[i]` to
 * the index of column i's field. */
int schema_admit(struct schema *schema, const struct column *columns, size_t count, uint32_t rank,
                 uint16_t *indices, struct muster_error *error);

/* Forgets every field's type but keeps its name and index, so that the types can be worked out
 * again after some pushes have been discarded. */
void schema_reset_types(struct schema *schema);

void schema_free(struct schema *schema);

/* Fails unless the names of the columns that are to identify a dataset's rows are valid and
 * distinct, or if `key` both names columns and asks for no key. */
int key_spec_check(const struct key_spec *key, struct muster_error *error);

/* Fails unless `mask` may name a dataset's mask, the bool column that says which rows to keep. It
 * must be a valid name, and neither a key column nor the padding column. */
int mask_check(const char *mask, const struct key_spec *key, struct muster_error *error);

/* Copies the list of a dataset's key columns, duplicating their names. Free it with
 * key_spec_free. */
int key_spec_copy(const struct key_spec *key, struct key_spec *out, struct muster_error *error);

void key_spec_free(struct key_spec *key);

/* Sets `*names` to the names of the columns that identify a dataset's rows, "id" by default, and
 * returns how many there are: 0 if the dataset has no key. */
size_t key_spec_names(const struct key_spec *key, const char *const **names);

#endif
