#include "common/columns/schema.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "common/columns/number.h"

int key_spec_check(const struct key_spec *key, struct muster_error *error)
{
    if (key->none && key->count)
        return FAIL(error, MUSTER_E_INVALID, "a dataset cannot have both a key and no key");
    for (size_t i = 0; i < key->count; i++) {
        TRY(text_check_name(key->names[i], "a key column's name", error));
        for (size_t j = 0; j < i; j++)
            if (strcmp(key->names[i], key->names[j]) == 0)
                return FAIL(error, MUSTER_E_INVALID, "the key names \"%s\" twice", key->names[i]);
    }
    return 0;
}

/* Whether `name` is one of the columns that identify a dataset's rows, which by default is "id". */
static bool key_spec_has(const struct key_spec *key, const char *name)
{
    const char *const *names;
    for (size_t i = key_spec_names(key, &names); i-- > 0;)
        if (strcmp(names[i], name) == 0)
            return true;
    return false;
}

int mask_check(const char *mask, const struct key_spec *key, struct muster_error *error)
{
    TRY(text_check_name(mask, "the mask's name", error));
    if (key_spec_has(key, mask) || strcmp(mask, MUSTER_PADDING_COLUMN) == 0 ||
        strcmp(mask, ORIGIN_COLUMN) == 0)
        return FAIL(
            error, MUSTER_E_INVALID,
            "column \"%s\" has another use, so it cannot be the mask; name a bool column of "
            "your own",
            mask);
    return 0;
}

int key_spec_copy(const struct key_spec *key, struct key_spec *out, struct muster_error *error)
{
    *out = (struct key_spec){.none = key->none};
    for (; out->count < key->count; out->count++) {
        out->names[out->count] = strdup(key->names[out->count]);
        if (!out->names[out->count]) {
            key_spec_free(out);
            return FAIL_MEMORY(error);
        }
    }
    return 0;
}

void key_spec_free(struct key_spec *key)
{
    while (key->count)
        free((char *)key->names[--key->count]);
}

size_t key_spec_names(const struct key_spec *key, const char *const **names)
{
    static const char *const default_names[] = {DEFAULT_KEY};
    *names = key->count ? key->names : default_names;
    return key->none ? 0 : MAX(key->count, 1);
}

/* Validates a nested column's dotted name, and sets `*parent_size` to the length of the part before
 * its last dot: 3 for "a.b.c", and 0 for "a". */
static int find_parent_name(const char *name, size_t *parent_size, struct muster_error *error)
{
    size_t depth = 1;
    size_t part = 0;
    *parent_size = 0;
    for (size_t at = 0;; at++) {
        if (name[at] == '\\') {
            at++;
            if (name[at] != '.' && name[at] != '\\')
                return FAIL(error, MUSTER_E_INVALID,
                            "column \"%s\" has a lone backslash in its name; double it", name);
        } else if (name[at] == '.' || name[at] == '\0') {
            if (at == part)
                return FAIL(error, MUSTER_E_INVALID,
                            "column \"%s\" has an empty part in its name; dots nest, so put a "
                            "backslash before one that is meant literally",
                            name);
            if (name[at] == '\0')
                return 0;
            if (++depth > MAX_NESTING)
                return FAIL(error, MUSTER_E_LIMIT, "column \"%s\" is nested more than %d deep",
                            name, MAX_NESTING);
            *parent_size = at;
            part = at + 1;
        }
    }
}

/* Adds a field with no type yet to the end of the schema. `parent` is the index of the field that
 * it is nested in, or -1. Fails if the schema already has MAX_COLUMNS. */
static int append_field(struct schema *schema, const char *name, int32_t parent,
                        struct muster_error *error)
{
    if (schema->count == MAX_COLUMNS)
        return FAIL(error, MUSTER_E_LIMIT,
                    "column \"%s\" is one more than the %d that a dataset may have; push related "
                    "values as one tensor or, if a dict's keys are data, in Python wrap each "
                    "row's dict in muster.Json",
                    name, MAX_COLUMNS);
    if (schema->count == schema->capacity) {
        size_t capacity = 2 * schema->capacity + 8;
        struct field *fields = realloc(schema->fields, capacity * sizeof *fields);
        if (!fields)
            return FAIL_MEMORY(error);
        schema->fields = fields;
        schema->capacity = capacity;
    }
    struct field field = {
        .name = strdup(name),
        .parent = parent,
        .is_key = key_spec_has(schema->key, name),
        .is_mask = schema->mask && strcmp(name, schema->mask) == 0,
        .is_padding = strcmp(name, MUSTER_PADDING_COLUMN) == 0,
        .is_origin = strcmp(name, ORIGIN_COLUMN) == 0,
    };
    if (!field.name)
        return FAIL_MEMORY(error);
    schema->fields[schema->count++] = field;
    return 0;
}

/* Gives the index of the field with that name, adding it and its parents if need be. The search
 * starts at `*index`, since pushes tend to repeat their order. */
static int find_or_add_field(struct schema *schema, const char *name, size_t *index,
                             struct muster_error *error)
{
    for (size_t tried = 0, at = *index; tried < schema->count; tried++, at++) {
        at = at < schema->count ? at : 0;
        if (strcmp(schema->fields[at].name, name) == 0) {
            *index = at;
            return 0;
        }
    }
    size_t parent_size;
    TRY(text_check_name(name, "a column's name", error));
    TRY(find_parent_name(name, &parent_size, error));
    size_t parent = 0;
    if (parent_size) {
        char parent_name[MAX_NAME_BYTES + 1];
        snprintf(parent_name, sizeof parent_name, "%.*s", (int)parent_size, name);
        TRY(find_or_add_field(schema, parent_name, &parent, error));
    }
    *index = schema->count;
    return append_field(schema, name, parent_size ? (int32_t)parent : -1, error);
}

/* Whether a column is of f64 scalars on the host, and all that are present, one at least, are
 * NaN. */
static bool has_only_nans(const struct column *column)
{
    if (column->type != MUSTER_F64 || column->ndim || column->flags & MUSTER_DEVICE)
        return false;
    bool any = false;
    for (struct element_run run = {0}; column_next_run(column, &run); any = true) {
        for (int64_t i = run.first; i < run.end; i++) {
            double value;
            memcpy(&value, column->data + i * 8, sizeof value);
            if (!isnan(value))
                return false;
        }
    }
    return any;
}

/* Describes the type of a column that `rank` pushed. For integers that may later be converted to
 * another type or unit, it includes their largest magnitude, which decides whether that is exact.
 */
static struct field_type pushed_type(const struct column *column, uint32_t rank)
{
    if (has_only_nans(column))
        return (struct field_type){.has_nan_pushes = true, .rank = rank};
    struct field_type type = {.type = column->type,
                              .ndim = column->ndim,
                              .widens = column->flags & MUSTER_WIDEN && !column->logical,
                              .rank = rank};
    if (column->logical)
        snprintf(type.logical, sizeof type.logical, "%s", column->logical);
    if (column->type == MUSTER_NULL && column->ndim == 0)
        return type;
    bool is_measured = type.widens || (column->logical && column->type == MUSTER_I64 &&
                                       !(column->flags & MUSTER_DEVICE));
    /* What is missing still has its elements, which may hold anything. */
    for (struct element_run run = {0}; column_next_run(column, &run);) {
        if (column_holds_json_lists(column))
            return (struct field_type){.ndim = 1, .has_json_lists = true, .rank = rank};
        type.has_elements = true;
        for (int64_t i = run.first; i < run.end; i++) {
            if (!column_has_element(column, i))
                continue;
            type.has_values = true;
            if (!is_measured)
                return type;
            int64_t value;
            memcpy(&value, column->data + i * 8, sizeof value);
            uint64_t magnitude = value < 0 ? -(uint64_t)value : (uint64_t)value;
            type.largest_integer = MAX(type.largest_integer, magnitude);
        }
    }
    return type;
}

/* Whether JSON holds the values of a type exactly. */
static bool fits_json(const struct field_type *type)
{
    return !type->has_values || type->type != MUSTER_BYTES;
}

/* Whether a type is of scalar floats other than f64, among which an f64 NaN is not missing. */
static bool is_narrow_float(const struct field_type *type)
{
    return type->has_values && !type->ndim && type_is_float(type->type) && type->type != MUSTER_F64;
}

/* Gives `to` the logical type that also holds values of the type `logical`, with magnitudes up to
 * `largest`. Returns false, and changes nothing, if there is none or a time would overflow. */
static bool absorb_logical_type(struct field_type *to, const char *logical, uint64_t largest)
{
    char merged[sizeof to->logical];
    if (!logical_merge(to->logical, logical, merged))
        return false;
    uint64_t own_ratio = logical_unit_ratio(to->logical, merged);
    uint64_t other_ratio = logical_unit_ratio(logical, merged);
    if ((own_ratio > 1 && to->largest_integer > INT64_MAX / own_ratio) ||
        (other_ratio > 1 && largest > INT64_MAX / other_ratio))
        return false;
    to->largest_integer = MAX(to->largest_integer * own_ratio, largest * other_ratio);
    memcpy(to->logical, merged, strlen(merged) + 1);
    return true;
}

/* Widens a type of decimals to hold integers of a magnitude up to `largest`. Returns false, and
 * changes nothing, if that takes too many digits. */
static bool absorb_integers(struct field_type *to, uint64_t largest)
{
    char logical[sizeof to->logical];
    snprintf(logical, sizeof logical, "d:%d,0", snprintf(NULL, 0, "%" PRIu64, largest));
    return absorb_logical_type(to, logical, 0);
}

/* Makes `to` a type that also holds the values of `from`. Returns false, and changes nothing, if
 * that would take other elements or dimensions than it has. */
static bool absorb_type(struct field_type *to, const struct field_type *from)
{
    if (from->has_elements ? from->ndim != to->ndim : from->ndim > to->ndim)
        return false;
    bool fits;
    if ((to->has_json_lists && !fits_json(from)) || (from->has_json_lists && !fits_json(to)))
        return false;
    if ((to->has_nan_pushes && is_narrow_float(from)) ||
        (from->has_nan_pushes && is_narrow_float(to)))
        return false;
    if (!from->has_values) /* between two such types, the order of the pushes must not decide */
        fits = to->has_values || from->ndim < to->ndim || from->type <= to->type;
    else if (to->has_values && from->widens && type_is_float(to->type))
        fits = from->largest_integer <= float_exact_limit(to->type);
    else if (to->has_values && from->widens && logical_is_decimal(to->logical))
        fits = absorb_integers(to, from->largest_integer);
    else if (!to->has_values || from->type != to->type || (to->widens && !from->widens))
        fits = false;
    else if (from->logical[0] && to->logical[0])
        fits = absorb_logical_type(to, from->logical, from->largest_integer);
    else
        fits = from->logical[0] == to->logical[0];
    if (fits) {
        to->has_elements |= from->has_elements;
        to->has_json_lists |= from->has_json_lists;
        to->has_nan_pushes |= from->has_nan_pushes;
        to->largest_integer = MAX(to->largest_integer, from->largest_integer);
    }
    return fits;
}

enum { TYPE_TEXT_BYTES = LOGICAL_TEXT_BYTES + 32 };

/* Writes a type for an error message, as "f32 with 2 dimensions a row", and returns `text`. */
static const char *describe_type(const struct field_type *type, char text[static TYPE_TEXT_BYTES])
{
    char logical[LOGICAL_TEXT_BYTES];
    const char *name = logical_describe(field_type_logical(type), type->type, logical);
    if (type->has_json_lists && !type->has_values)
        snprintf(text, TYPE_TEXT_BYTES, "json with 1 dimension a row");
    else if (field_type_keeps_nans(type))
        snprintf(text, TYPE_TEXT_BYTES, "f64");
    else if (type->type == MUSTER_NULL)
        snprintf(text, TYPE_TEXT_BYTES, "%s list of %u dimension%s",
                 type->has_elements ? "a" : "an empty", type->ndim, plural(type->ndim));
    else if (type->ndim)
        snprintf(text, TYPE_TEXT_BYTES, "%s with %u dimension%s a row", name, type->ndim,
                 plural(type->ndim));
    else
        snprintf(text, TYPE_TEXT_BYTES, "%s", name);
    return text;
}

/* Fails with an error that names the pushed type and the field's earlier one, and says how to
 * reconcile them. */
static int fail_type_mismatch(const struct field *field, const struct field_type *pushed,
                              struct muster_error *error)
{
    const struct field_type *known = &field->proposed;
    const struct field_type *integers = pushed->widens ? pushed : known;
    bool inexact = integers->widens && pushed->ndim == known->ndim &&
                   (type_is_float(pushed->type) || type_is_float(known->type));
    bool has_json =
        field_type_element(pushed) == MUSTER_JSON || field_type_element(known) == MUSTER_JSON;
    bool has_u64 = pushed->type == MUSTER_U64 || known->type == MUSTER_U64;
    char texts[2][TYPE_TEXT_BYTES];
    return FAIL(error, MUSTER_E_MISMATCH,
                "column \"%s\" is %s on rank %u, but was %s in an earlier push from rank %u%s; "
                "convert them to one type before pushing%s%s",
                field->name, describe_type(pushed, texts[0]), pushed->rank,
                describe_type(known, texts[1]), known->rank,
                inexact ? ", and the integers are too large to widen exactly" : "",
                has_json ? ", or in Python wrap every row's value in muster.Json" : "",
                has_u64 ? ", as Python's np.array(values, np.uint64) does for 64-bit hashes" : "");
}

/* Fails if the type that a push would give a special column does not suit it: a column that
 * identifies rows needs one integer or text a row, and one that marks rows to drop needs one
 * bool. */
static int check_type_for_role(const struct field *field, struct muster_error *error)
{
    static const struct field_type nans = {.type = MUSTER_F64, .has_values = true};
    const struct field_type *type = field->proposed.has_nan_pushes ? &nans : &field->proposed;
    bool unknown = !type->has_values;
    bool keyable = unknown || type_is_integer(type->type) || type->type == MUSTER_TEXT;
    char text[TYPE_TEXT_BYTES];
    if (field->is_key && (type->ndim || !keyable))
        return FAIL(error, MUSTER_E_INVALID,
                    "column \"%s\" is the key, so it needs one integer or text a row, not %s; "
                    "convert it, or choose another key",
                    field->name, describe_type(type, text));
    if (field->is_origin && (type->ndim || type->type != MUSTER_I64))
        return FAIL(error, MUSTER_E_INVALID, "the name \"%s\" is reserved; choose another",
                    field->name);
    if ((field->is_mask || field->is_padding) &&
        (type->ndim || !(unknown || type->type == MUSTER_BOOL)))
        return FAIL(error, MUSTER_E_INVALID,
                    "column \"%s\" %s, so it needs one bool a row, not %s; convert it", field->name,
                    field->is_mask ? "is the mask" : "marks padding", describe_type(type, text));
    return 0;
}

/* Works out the type that a field will have if the current push is accepted: the wider of `pushed`
 * and its type so far. The fields that it is nested in become dicts likewise. Fails if neither type
 * converts to the other, or the result does not suit a key or mask column. */
static int propose_type(struct schema *schema, struct field *field, const struct field_type *pushed,
                        struct muster_error *error)
{
    struct field_type *known = &field->proposed;
    if (field->proposed_in != schema->admissions)
        *known = field->committed;
    field->proposed_in = schema->admissions;

    if (!absorb_type(known, pushed)) {
        struct field_type wider = *pushed;
        if (!absorb_type(&wider, known))
            return fail_type_mismatch(field, pushed, error);
        *known = wider;
    }
    TRY(check_type_for_role(field, error));
    if (field->parent < 0)
        return 0;
    struct field_type dict = {
        .type = MUSTER_DICT, .has_values = true, .has_elements = true, .rank = pushed->rank};
    return propose_type(schema, &schema->fields[field->parent], &dict, error);
}

/* Finds or adds the schema's field for each column that `rank` pushed, sets `indices[i]` to that of
 * column i, and works out each field's new type without committing it. Fails for a column that is
 * there twice, or whose type does not suit its field. */
static int propose_columns(struct schema *schema, const struct column *columns, size_t count,
                           uint32_t rank, uint16_t *indices, struct muster_error *error)
{
    size_t index = 0;
    for (size_t i = 0; i < count; i++, index++) {
        TRY(find_or_add_field(schema, columns[i].name, &index, error));
        struct field *field = &schema->fields[index];
        if (field->pushed_in == schema->admissions)
            return FAIL(error, MUSTER_E_INVALID, "column \"%s\" is in the push twice", field->name);
        field->pushed_in = schema->admissions;
        struct field_type pushed = pushed_type(&columns[i], rank);
        TRY(propose_type(schema, field, &pushed, error));
        indices[i] = (uint16_t)index;
    }
    return 0;
}

/* Removes the schema's fields from index `count` on. */
static void truncate_fields(struct schema *schema, size_t count)
{
    while (schema->count > count)
        free(schema->fields[--schema->count].name);
}

int schema_admit(struct schema *schema, const struct column *columns, size_t count, uint32_t rank,
                 uint16_t *indices, struct muster_error *error)
{
    size_t known_count = schema->count;
    schema->admissions++;
    int status = propose_columns(schema, columns, count, rank, indices, error);
    if (status != 0) {
        truncate_fields(schema, known_count);
        return status;
    }
    for (size_t i = 0; i < count; i++)
        for (int32_t at = indices[i]; at >= 0; at = schema->fields[at].parent)
            schema->fields[at].committed = schema->fields[at].proposed;
    return 0;
}

void schema_reset_types(struct schema *schema)
{
    for (size_t i = 0; i < schema->count; i++)
        schema->fields[i].committed = (struct field_type){0};
}

void schema_free(struct schema *schema)
{
    truncate_fields(schema, 0);
    free(schema->fields);
}
