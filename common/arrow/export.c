#include "common/arrow/export.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/limits.h"
#include "common/columns/json_typed.h"
#include "common/columns/logical.h"
#include "common/columns/number.h"

/* Arrow has no bf16, and DuckDB cannot read Arrow's f16. f32 holds every value of both exactly. */
static const char *const formats[] = {
    [MUSTER_NULL] = "n",  [MUSTER_BOOL] = "b", [MUSTER_I8] = "c",   [MUSTER_I16] = "s",
    [MUSTER_I32] = "i",   [MUSTER_I64] = "l",  [MUSTER_U8] = "C",   [MUSTER_U16] = "S",
    [MUSTER_U32] = "I",   [MUSTER_U64] = "L",  [MUSTER_F16] = "f",  [MUSTER_F32] = "f",
    [MUSTER_F64] = "g",   [MUSTER_TEXT] = "U", [MUSTER_JSON] = "U", [MUSTER_BYTES] = "Z",
    [MUSTER_DICT] = "+s", [MUSTER_BF16] = "f",
};

/* The `parent` of a field at the top level. The table is exported as a dict of those. */
enum { ROOT = -1 };

/* Whether this dimension of the field becomes a fixed-size list. One of size 0 does not, since
 * Parquet cannot hold such lists. */
static bool is_fixed_list(const struct muster_field *field, size_t axis)
{
    return field->shape[axis] > 0 && field->shape[axis] <= INT32_MAX;
}

/* How many fields lie directly in the dict at index `parent`. */
static size_t count_children(struct arrow_fields fields, int32_t parent)
{
    size_t count = 0;
    for (size_t i = 0; i < fields.count; i++)
        count += fields.items[i].parent == parent;
    return count;
}

/* The private data of one ArrowSchema: its strings and its children. */
struct schema_node {
    char format[MAX_LOGICAL_TYPE_BYTES + 1];
    char name[MAX_NAME_BYTES + 1];
    struct ArrowSchema **pointers;
    struct ArrowSchema children[];
};

/* An ArrowSchema's `release`: frees the schema and the children that it still owns. */
static void release_schema(struct ArrowSchema *schema)
{
    for (int64_t i = 0; i < schema->n_children; i++)
        if (schema->children[i]->release)
            schema->children[i]->release(schema->children[i]);
    free(schema->private_data);
    schema->release = NULL;
}

/* Makes `schema` a nullable Arrow field with that many blank children, and removes the backslash
 * escapes from its name. Returns the schema's private data, or NULL if there is no memory. */
static struct schema_node *schema_init(struct ArrowSchema *schema, const char *name,
                                       const char *format, size_t children)
{
    struct schema_node *node =
        calloc(1, sizeof *node + children * (sizeof node->children[0] + sizeof(void *)));
    if (!node)
        return NULL;
    node->pointers = (struct ArrowSchema **)(node->children + children);
    for (size_t i = 0; i < children; i++)
        node->pointers[i] = &node->children[i];
    snprintf(node->format, sizeof node->format, "%s", format);
    for (size_t size = 0; *name && size < MAX_NAME_BYTES; size++) {
        name += name[0] == '\\' && name[1];
        node->name[size] = *name++;
    }
    *schema = (struct ArrowSchema){.format = node->format,
                                   .name = node->name,
                                   .flags = ARROW_FLAG_NULLABLE,
                                   .n_children = (int64_t)children,
                                   .children = node->pointers,
                                   .release = release_schema,
                                   .private_data = node};
    return node;
}

/* Fills in `schema` as the Arrow type of a scalar or tensor field: one nested list for each
 * dimension, around the element type. Returns 0 or ENOMEM. */
static int export_tensor_schema(const struct muster_field *field, const char *name,
                                struct ArrowSchema *schema)
{
    for (size_t axis = 0; axis < field->ndim; axis++, name = "item") {
        struct schema_node *list = schema_init(schema, name, "+L", 1);
        if (!list)
            return ENOMEM;
        if (is_fixed_list(field, axis))
            snprintf(list->format, sizeof list->format, "+w:%" PRId64, field->shape[axis]);
        schema = &list->children[0];
    }
    return schema_init(schema, name,
                       field->logical_type ? field->logical_type : formats[field->type], 0)
               ? 0
               : ENOMEM;
}

/* Fills in `schema` as an Arrow struct of the fields nested in the dict field at index `dict`, or
 * of the top-level fields if `dict` is ROOT. Returns 0 or ENOMEM. */
static int export_dict_schema(struct arrow_fields fields, int32_t dict, const char *name,
                              struct ArrowSchema *schema)
{
    struct schema_node *node = schema_init(schema, name, "+s", count_children(fields, dict));
    if (!node)
        return ENOMEM;
    size_t prefix = dict == ROOT ? 0 : strlen(fields.items[dict].name) + 1;
    struct ArrowSchema *child = node->children;
    for (int32_t i = 0; i < (int32_t)fields.count; i++) {
        const struct muster_field *field = &fields.items[i];
        if (field->parent != dict)
            continue;
        const char *own_name = field->name + strnlen(field->name, prefix);
        TRY(field->type == MUSTER_DICT ? export_dict_schema(fields, i, own_name, child++)
                                       : export_tensor_schema(field, own_name, child++));
    }
    return 0;
}

/* A consumer may move a child array out and release it last, so each array counts as a user. */
struct shared_rows {
    struct arrow_rows rows;
    _Atomic size_t references;
};

/* Drops one reference to the exported columns, and frees them with the last. */
static void unreference_rows(struct shared_rows *batch)
{
    if (--batch->references > 0)
        return;
    batch->rows.release(batch->rows.owner);
    free(batch);
}

/* The private data of one ArrowArray: its buffers and its children. */
struct array_node {
    struct shared_rows *batch;
    const void *buffers[3];
    void *owned[3]; /* the buffers that had to be converted */
    struct ArrowArray **pointers;
    struct ArrowArray children[];
};

/* An ArrowArray's `release`: frees the array and the children that it still owns. */
static void release_array(struct ArrowArray *array)
{
    struct array_node *node = array->private_data;
    for (int64_t i = 0; i < array->n_children; i++)
        if (array->children[i]->release)
            array->children[i]->release(array->children[i]);
    unreference_rows(node->batch);
    for (size_t i = 0; i < COUNT_OF(node->owned); i++)
        free(node->owned[i]);
    free(node);
    array->release = NULL;
}

/* Gives an array a zeroed buffer `index` of its own, with room for more than `size` bytes. Returns
 * that buffer, or NULL if there is no memory. */
static void *allocate_buffer(struct array_node *node, size_t index, size_t size)
{
    node->buffers[index] = node->owned[index] = calloc(1, align8(size + 1));
    return node->owned[index];
}

/* Allocates buffer number `index` of an Arrow array, as a bitmap with a bit set for each of the
 * `count` bytes that is not 0. Returns how many bits are clear, or -1 if there is no memory. */
static int64_t pack_bits(struct array_node *node, size_t index, const uint8_t *bytes, int64_t count)
{
    uint8_t *bits = allocate_buffer(node, index, (size_t)count / 8);
    if (!bits)
        return -1;
    int64_t clear = 0;
    for (int64_t i = 0; i < count; i++) {
        bits[i / 8] |= (uint8_t)((bytes[i] != 0) << i % 8);
        clear += bytes[i] == 0;
    }
    return clear;
}

/* Completes an array whose length, n_buffers and n_children are set: adds its private data, blank
 * children, a reference to `batch`, and a validity bitmap unless `valid` is NULL, but no values.
 * Returns the private data, or NULL if there is no memory. */
static struct array_node *array_init(struct ArrowArray *array, struct shared_rows *batch,
                                     const uint8_t *valid)
{
    size_t children = (size_t)array->n_children;
    struct array_node *node =
        calloc(1, sizeof *node + children * (sizeof node->children[0] + sizeof(void *)));
    if (!node)
        return NULL;
    node->batch = batch;
    batch->references++;
    node->pointers = (struct ArrowArray **)(node->children + children);
    for (size_t i = 0; i < children; i++)
        node->pointers[i] = &node->children[i];
    array->buffers = node->buffers;
    array->children = node->pointers;
    array->release = release_array;
    array->private_data = node;
    if (valid)
        array->null_count = pack_bits(node, 0, valid, array->length);
    return array->null_count < 0 ? NULL : node;
}

/* Fills in `array` as an Arrow array of a column's `count` decimals. `valid` has a byte for each, 0
 * for a null, or is NULL. Returns 0 or ENOMEM. */
static int export_decimals(struct shared_rows *batch, const struct muster_column *column,
                           int64_t count, const uint8_t *valid, struct ArrowArray *array)
{
    *array = (struct ArrowArray){.length = count, .n_buffers = 2};
    struct array_node *node = array_init(array, batch, valid);
    size_t size = logical_decimal_size(column->logical_type);
    uint8_t *integers = node ? allocate_buffer(node, 1, (size_t)count * size) : NULL;
    if (!integers)
        return ENOMEM;
    struct column view = column_view(column);
    for (int64_t i = 0; i < count; i++)
        logical_decimal_to_arrow(&view, i, integers + (size_t)i * size);
    return 0;
}

/* Fills in `array` as a flat Arrow array of a column's `count` elements. `valid` has a byte for
 * each, 0 for a null, or is NULL. Only bools, 16-bit floats, decimals and JSON with typed values
 * are copied. Returns 0 or ENOMEM. */
static int export_elements(struct shared_rows *batch, const struct muster_column *column,
                           int64_t count, const uint8_t *valid, struct ArrowArray *array)
{
    if (logical_is_decimal(column->logical_type))
        return export_decimals(batch, column, count, valid, array);
    if (column->type == MUSTER_NULL) {
        *array = (struct ArrowArray){.length = count, .null_count = count};
        return array_init(array, batch, NULL) ? 0 : ENOMEM;
    }
    bool strings = type_is_string(column->type);
    *array = (struct ArrowArray){.length = count, .n_buffers = strings ? 3 : 2};
    struct array_node *node = array_init(array, batch, valid);
    if (!node)
        return ENOMEM;
    struct column plain = column_view(column);
    struct buffer data = {0};
    struct buffer offsets = {0};
    bool has_memory = json_make_column_plain(&plain, count, &data, &offsets);
    node->owned[1] = offsets.data;
    node->owned[2] = data.data;
    if (!has_memory)
        return ENOMEM;
    node->buffers[1] = plain.offsets;
    node->buffers[array->n_buffers - 1] = plain.data;
    if (column->type == MUSTER_BOOL)
        return pack_bits(node, 1, column->data, count) < 0 ? ENOMEM : 0;
    if (column->type == MUSTER_F16 || column->type == MUSTER_BF16) {
        float (*widen)(uint16_t) = column->type == MUSTER_F16 ? f16_to_float : bf16_to_float;
        float *floats = allocate_buffer(node, 1, (size_t)count * sizeof *floats);
        if (!floats)
            return ENOMEM;
        for (int64_t i = 0; i < count; i++)
            floats[i] = widen(((const uint16_t *)column->data)[i]);
    }
    return 0;
}

/* Fills in the Arrow list offsets for dimension `axis` of a tensor column's rows. Returns the last
 * offset, which is how many items those lists hold in all. */
static int64_t fill_list_offsets(const struct muster_column *column, int64_t rows, size_t axis,
                                 int64_t *offsets)
{
    int64_t total = 0;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t *shape =
            column->shape + (column->flags & MUSTER_RAGGED ? row * column->ndim : 0);
        for (int64_t lists = shape_elements(shape, axis); lists > 0; lists--) {
            *offsets++ = total;
            total += shape[axis];
        }
    }
    *offsets = total;
    return total;
}

/* Fills in `array` with a scalar or tensor column: one nested Arrow list for each dimension, around
 * the elements. Returns 0 or ENOMEM. */
static int export_tensor_array(struct shared_rows *batch, const struct muster_field *field,
                               const struct muster_column *column, struct ArrowArray *array)
{
    int64_t count = batch->rows.count;
    const uint8_t *valid = column->valid;
    for (size_t axis = 0; axis < field->ndim; axis++, valid = NULL) {
        bool fixed = is_fixed_list(field, axis);
        *array = (struct ArrowArray){.length = count, .n_buffers = fixed ? 1 : 2, .n_children = 1};
        struct array_node *list = array_init(array, batch, valid);
        if (!list || (!fixed && !allocate_buffer(list, 1, ((size_t)count + 1) * sizeof(int64_t))))
            return ENOMEM;
        count = fixed ? count * field->shape[axis]
                      : fill_list_offsets(column, batch->rows.count, axis, list->owned[1]);
        array = &list->children[0];
    }
    return export_elements(batch, column, count, field->ndim ? column->element_valid : valid,
                           array);
}

/* Fills in `array` as an Arrow struct array of the columns nested in the dict field at index
 * `dict`, or of the top-level columns if `dict` is ROOT. Returns 0 or ENOMEM. */
static int export_dict_array(struct shared_rows *batch, struct arrow_fields fields, int32_t dict,
                             struct ArrowArray *array)
{
    *array = (struct ArrowArray){.length = batch->rows.count,
                                 .n_buffers = 1,
                                 .n_children = (int64_t)count_children(fields, dict)};
    struct array_node *node =
        array_init(array, batch, dict == ROOT ? NULL : batch->rows.columns[dict].valid);
    if (!node)
        return ENOMEM;
    struct ArrowArray *child = node->children;
    for (int32_t i = 0; i < (int32_t)fields.count; i++) {
        const struct muster_field *field = &fields.items[i];
        if (field->parent == dict)
            TRY(field->type == MUSTER_DICT
                    ? export_dict_array(batch, fields, i, child++)
                    : export_tensor_array(batch, field, &batch->rows.columns[i], child++));
    }
    return 0;
}

int arrow_export_schema(struct arrow_fields fields, struct ArrowSchema *out)
{
    out->release = NULL;
    int status = export_dict_schema(fields, ROOT, "", out);
    if (status != 0 && out->release)
        out->release(out);
    return status;
}

int arrow_export_array(struct arrow_fields fields, struct arrow_rows rows, struct ArrowArray *out)
{
    out->release = NULL;
    struct shared_rows *batch = malloc(sizeof *batch);
    if (!batch) {
        rows.release(rows.owner);
        return ENOMEM;
    }
    *batch = (struct shared_rows){rows, .references = 1};
    int status = export_dict_array(batch, fields, ROOT, out);
    if (status != 0 && out->release)
        out->release(out);
    /* The analyser cannot follow an atomic count. NOLINTBEGIN(clang-analyzer-unix.Malloc) */
    unreference_rows(batch);
    return status;
    /* NOLINTEND(clang-analyzer-unix.Malloc) */
}
