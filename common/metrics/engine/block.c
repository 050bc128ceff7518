/* Turns a block of rows, of any types and shapes, into flat arrays of validated samples. A double
 * and a sort key both take one 8-byte word, so the same code moves both. */
#include <inttypes.h>
#include <math.h>

#include "common/base/vectors.h"
#include "common/metrics/engine/keys.h"
#include "common/metrics/engine/scan.h"

enum { WORD = 8 };

/* The row of the dataset that holds an element of a block's column. */
static int64_t row_of_element(const struct block *block, const struct column *column, int64_t index)
{
    int64_t row = column->starts ? 0 : index / column->row_elements;
    while (column->starts && column->starts[row + 1] <= index)
        row++;
    return block->first_row + row;
}

/* Replaces the decimals gathered for the argument `column` with the nearest doubles. Fails if the
 * metric compares classes, and a double would not tell a whole number from the next. */
static int convert_decimals(struct block *block, enum argument column, struct muster_error *error)
{
    struct gathered *gathered = &block->gathered[column];
    struct column *decimals = &gathered->column;
    bool are_classes = column < POSITIONAL_COUNT && block->scoring->call->kind->reads_text;
    double *doubles =
        (double *)gathered->offsets.data; /* each replaces an offset that is done with */
    for (int64_t i = 0; i < decimals->elements; i++) {
        double value = logical_decimal_to_double(decimals, i);
        if (are_classes && fabs(value) >= 0x1p53)
            return FAIL_IN_ROW(error, block->scoring, column, row_of_element(block, decimals, i),
                               "is a decimal past 2^53; push it as an integer or text");
        memcpy(&doubles[i], &value, sizeof value);
    }
    decimals->type = MUSTER_F64;
    decimals->data = (const uint8_t *)doubles;
    decimals->offsets = NULL;
    decimals->logical = NULL;
    return 0;
}

int block_column(struct block *block, enum argument column, const struct column **out,
                 struct muster_error *error)
{
    const struct scoring *scoring = block->scoring;
    struct gathered *gathered = &block->gathered[column];
    TRY(table_gather(scoring->table, (size_t)scoring->fields[column], block->first_row,
                     (int64_t)block->rows, gathered, error));
    const uint8_t *valid = gathered->column.valid;
    const uint8_t *missing = valid ? memchr(valid, 0, block->rows) : NULL;
    if (missing)
        return FAIL_IN_ROW(error, scoring, column, block->first_row + (missing - valid),
                           "is missing; drop such rows with a bool column that mask= names");
    valid = gathered->column.element_valid;
    missing = valid ? memchr(valid, 0, (size_t)gathered->column.elements) : NULL;
    if (missing)
        return FAIL_IN_ROW(error, scoring, column,
                           row_of_element(block, &gathered->column, missing - valid),
                           "has a missing element; put a label there that ignore= names, or drop "
                           "such rows with a bool column that mask= names");
    *out = &gathered->column;
    return scoring_converts_decimals(scoring, column) ? convert_decimals(block, column, error) : 0;
}

int64_t block_row_of(const struct block *block, size_t sample)
{
    size_t row = 0;
    while (block_row_start(block, row + 1) <= block_source_index(block, sample))
        row++;
    return block->first_row + (int64_t)row;
}

/* The shape of one row of a column: its own if the column is ragged, and else the shared one. */
static const int64_t *row_shape(const struct column *column, size_t row)
{
    return column->starts ? column->shape + row * column->ndim : column->shape;
}

/* Appends a row's shape, as "3, 224". */
static void describe_shape(const struct column *column, size_t row, struct buffer *out)
{
    for (size_t axis = 0; axis < column->ndim; axis++)
        buffer_printf(out, "%s%" PRId64, axis ? ", " : "", row_shape(column, row)[axis]);
}

/* Fails with an error that, in one row of the block, the shape of the column `argument` does not
 * match the truth's. It shows both shapes. */
static int fail_shape_mismatch(const struct block *block, enum argument argument, size_t row,
                               struct muster_error *error)
{
    const struct column *truth = &block->gathered[ARG_TRUTH].column;
    struct buffer shapes[2] = {0};
    describe_shape(&block->gathered[argument].column, row, &shapes[0]);
    describe_shape(truth, row, &shapes[1]);
    bool has_classes = argument == ARG_PREDICTION && block->scoring->width > 1;
    scoring_set_row_error(error, block->scoring, argument, block->first_row + (int64_t)row,
                          "has shape (%s), which does not go with the (%s) of \"%s\"%s",
                          buffer_text(&shapes[0]), buffer_text(&shapes[1]), truth->name,
                          has_classes ? "; class_axis= says whether classes come first or last"
                                      : "");
    buffer_free(&shapes[0]);
    buffer_free(&shapes[1]);
    return MUSTER_E_INVALID;
}

/* Fails unless, in every row of the block, the column given as `argument` has the same shape as the
 * labels, apart from its class axis and axes of size 1. */
static int check_shapes(const struct block *block, enum argument argument,
                        struct muster_error *error)
{
    const struct column *column = &block->gathered[argument].column;
    const struct column *truth = &block->gathered[ARG_TRUTH].column;
    size_t axes[MUSTER_MAX_DIMS] = {0};
    size_t truth_axes[MUSTER_MAX_DIMS] = {0};
    size_t count = scoring_sample_axes(block->scoring, argument, axes);
    bool same_count = count == scoring_sample_axes(block->scoring, ARG_TRUTH, truth_axes);
    size_t rows = column->starts || truth->starts ? block->rows : 1;
    for (size_t row = 0; row < rows; row++) {
        bool same = same_count;
        for (size_t i = 0; same && i < count; i++)
            same = row_shape(column, row)[axes[i]] == row_shape(truth, row)[truth_axes[i]];
        if (!same)
            return fail_shape_mismatch(block, argument, row, error);
    }
    return 0;
}

/* Loads the labels or targets of a block of rows as doubles, and as sort keys too if `reads` has
 * READ_TRUTH_KEYS. Sets the block's count of samples to how many there are. */
static int read_truth(struct block *block, unsigned reads, struct muster_error *error)
{
    const struct column *column;
    TRY(block_column(block, ARG_TRUTH, &column, error));
    size_t count = block->count = (size_t)column->elements;
    block->truth = buffer_reserve(&block->numbers[ARG_TRUTH], count * WORD);
    if (!block->truth)
        return FAIL_MEMORY(error);
    if (type_is_string(column->type))
        memset(block->truth, 0, count * WORD);
    numbers_to_doubles(column->type, column->data, count, block->truth);
    if (!(reads & READ_TRUTH_KEYS))
        return 0;
    block->truth_keys = buffer_reserve(&block->truth_key_buffer, count * WORD);
    if (!block->truth_keys)
        return FAIL_MEMORY(error);
    numbers_to_keys(column->type, column->data, count, block->truth_keys);
    return 0;
}

/* Loads the `weight=` column of a block of rows, as one double for each sample. A row with a single
 * weight applies it to all of its samples. */
static int read_weights(struct block *block, struct muster_error *error)
{
    const struct column *column;
    TRY(block_column(block, ARG_WEIGHT, &column, error));
    bool one_per_row = column->row_elements == 1;
    if (!one_per_row)
        TRY(check_shapes(block, ARG_WEIGHT, error));
    block->weights = buffer_reserve(&block->numbers[ARG_WEIGHT], block->count * WORD);
    double *given =
        one_per_row ? buffer_reserve(&block->scratch, block->rows * WORD) : block->weights;
    if (!block->weights || !given)
        return FAIL_MEMORY(error);
    numbers_to_doubles(column->type, column->data, (size_t)column->elements, given);
    for (size_t row = 0, i = 0; one_per_row && row < block->rows; row++)
        for (; i < block_row_start(block, row + 1); i++)
            block->weights[i] = given[row];
    return 0;
}

/* Sets each of `differs` to 1 if the two columns' strings at that index differ, and else to 0. */
static void compare_texts(const struct column *a, const struct column *b, double *differs)
{
    for (int64_t i = 0; i < a->elements; i++) {
        int64_t size = a->offsets[i + 1] - a->offsets[i];
        differs[i] = size != b->offsets[i + 1] - b->offsets[i] ||
                     memcmp(a->data + a->offsets[i], b->data + b->offsets[i], (size_t)size) != 0;
    }
}

/* Copies the block's 8-byte scores from `from` to `to`, transposing each row's from [class][sample]
 * to [sample][class]. */
static void move_classes_last(const struct block *block, const uint8_t *from, uint8_t *to)
{
    size_t width = block->scoring->width;
    for (size_t row = 0; row < block->rows; row++) {
        size_t start = block_row_start(block, row);
        size_t end = block_row_start(block, row + 1);
        for (size_t score = 0; score < width; score++)
            for (size_t sample = start; sample < end; sample++, from += WORD)
                memcpy(to + (sample * width + score) * WORD, from, WORD);
    }
}

/* Loads the predictions of a block of rows, as integer sort keys if `as_keys` and else as doubles,
 * with each sample's class scores side by side. Text becomes 1 where it differs from the label, and
 * else 0. Fails if a row is missing or has the wrong shape. */
static int read_predictions(struct block *block, bool as_keys, struct muster_error *error)
{
    const struct column *column;
    TRY(block_column(block, ARG_PREDICTION, &column, error));
    TRY(check_shapes(block, ARG_PREDICTION, error));
    size_t count = (size_t)column->elements;
    bool transposed = block->scoring->classes_first;
    void *words = buffer_reserve(&block->numbers[ARG_PREDICTION], count * WORD);
    void *given = transposed ? buffer_reserve(&block->scratch, count * WORD) : words;
    if (!words || !given)
        return FAIL_MEMORY(error);
    if (type_is_string(column->type))
        compare_texts(column, &block->gathered[ARG_TRUTH].column, given);
    else if (as_keys)
        numbers_to_keys(column->type, column->data, count, given);
    else
        numbers_to_doubles(column->type, column->data, count, given);
    if (transposed)
        move_classes_last(block, given, words);
    block->keys = as_keys ? words : NULL;
    block->predictions = as_keys ? NULL : words;
    return 0;
}

/* Closes the gaps that ignored samples leave in one of the block's arrays, `words`, by moving the
 * kept samples to its front. Each sample takes `width` 8-byte words. Does nothing if `words` is
 * NULL. */
static void compact_samples(const struct block *block, void *words, size_t width)
{
    uint8_t *bytes = words;
    for (size_t i = 0; bytes && i < block->count; i++) {
        if (width == 1)
            memmove(bytes + i * WORD, bytes + block->source_indexes[i] * WORD, WORD);
        else
            memmove(bytes + i * width * WORD, bytes + block->source_indexes[i] * width * WORD,
                    width * WORD);
    }
}

/* Removes from a block of rows the samples whose label equals `ignore=` or whose weight is 0, and
 * counts the rows that are left with no sample. */
static int drop_ignored(struct block *block, struct muster_error *error)
{
    size_t *source_indexes =
        buffer_reserve(&block->source_index_buffer, block->count * sizeof *source_indexes);
    if (!source_indexes)
        return FAIL_MEMORY(error);
    size_t kept = 0;
    for (size_t row = 0, i = 0; row < block->rows; row++) {
        size_t start = i;
        size_t kept_before = kept;
        for (size_t end = block_row_start(block, row + 1); i < end; i++) {
            source_indexes[kept] = i;
            kept +=
                !scoring_ignores(block->scoring, block->truth[i]) && block_weight(block, i) != 0;
        }
        block->rows_ignored += i > start && kept == kept_before;
    }
    if (kept == block->count)
        return 0;
    block->source_indexes = source_indexes;
    block->count = kept;
    compact_samples(block, block->truth, 1);
    compact_samples(block, block->truth_keys, 1);
    compact_samples(block, block->weights, 1);
    compact_samples(block, block->predictions, block->scoring->width);
    compact_samples(block, block->keys, block->scoring->width);
    return 0;
}

/* Whether any value is NaN. It does not stop early, so that it can be vectorised. */
VECTORISED static bool any_nan(const double *values, size_t count)
{
    size_t found = 0;
    for (size_t i = 0; i < count; i++)
        found += isnan(values[i]) != 0;
    return found;
}

/* Whether every label is 0 or 1. It does not stop early, so that it can be vectorised. */
VECTORISED static bool all_binary(const double *labels, size_t count)
{
    size_t binary = 0;
    for (size_t i = 0; i < count; i++)
        binary += (size_t)(labels[i] == 0) + (size_t)(labels[i] == 1);
    return binary == count;
}

/* The index of the first NaN, or `count` if there is none or `values` is NULL. `type` is what the
 * values were converted from: only floats are searched. */
static size_t find_nan(uint32_t type, const double *values, size_t count)
{
    size_t at = values && type_is_float(type) && any_nan(values, count) ? 0 : count;
    while (at < count && !isnan(values[at]))
        at++;
    return at;
}

/* Fails on a label that `ignore=` does not equal, but would after a cast to the label's type, as
 * 255 in u8 is -1. torch takes the two for equal, and NumPy does not. */
static int check_cast_labels(const struct block *block, struct muster_error *error)
{
    const struct scoring *scoring = block->scoring;
    for (size_t i = 0; !isnan(scoring->ignored_after_cast) && i < block->count; i++)
        if (block->truth[i] == scoring->ignored_after_cast)
            return FAIL_IN_SAMPLE(
                error, block, ARG_TRUTH, i,
                "is %.0f, which is what ignore=%.10g becomes in its type; give "
                "ignore=%.0f to leave such samples out, or ignore=none to count them",
                block->truth[i], scoring->ignored, block->truth[i]);
    return 0;
}

/* Fails on the block's first NaN prediction or label, or weight that is negative or not finite. */
static int check_sample_values(const struct block *block, struct muster_error *error)
{
    size_t width = block->scoring->width;
    size_t count = block->count * width;
    uint32_t type = block->gathered[ARG_PREDICTION].column.type;
    size_t at = block->keys ? keys_find_nan(type, block->keys, count)
                            : find_nan(type, block->predictions, count);
    if (at < count)
        return FAIL_IN_SAMPLE(error, block, ARG_PREDICTION, at / width, "is NaN");
    at = find_nan(block->gathered[ARG_TRUTH].column.type, block->truth, block->count);
    if (at < block->count)
        return FAIL_IN_SAMPLE(error, block, ARG_TRUTH, at, "is NaN");
    for (size_t i = 0; block->weights && i < block->count; i++)
        if (!(block->weights[i] > 0 && block->weights[i] < INFINITY))
            return FAIL_IN_SAMPLE(error, block, ARG_WEIGHT, i,
                                  "is %g, but a weight must be finite and not negative",
                                  block->weights[i]);
    return 0;
}

/* Checks the shapes of a block of rows as reading them would, but loads none of their samples. */
static int read_shapes(struct block *block, unsigned reads, struct muster_error *error)
{
    const struct scoring *scoring = block->scoring;
    struct table shapes = *scoring->table;
    shapes.omits_values = true;
    for (enum argument column = 0; column <= ARG_WEIGHT; column++)
        if (scoring->fields[column] != NO_FIELD)
            TRY(table_gather(&shapes, (size_t)scoring->fields[column], block->first_row,
                             (int64_t)block->rows, &block->gathered[column], error));
    if (scoring->fields[ARG_WEIGHT] != NO_FIELD &&
        block->gathered[ARG_WEIGHT].column.row_elements != 1)
        TRY(check_shapes(block, ARG_WEIGHT, error));
    if (reads & (READ_PREDICTIONS | READ_KEYS))
        TRY(check_shapes(block, ARG_PREDICTION, error));
    void *empty = buffer_reserve(&block->numbers[ARG_TRUTH], 0);
    block->count = 0;
    block->truth = block->predictions = empty;
    block->keys = block->truth_keys = empty;
    block->source_indexes = empty;
    return empty ? 0 : FAIL_MEMORY(error);
}

int block_read(struct block *block, unsigned reads, struct muster_error *error)
{
    block->source_indexes = NULL;
    block->rows_ignored = 0;
    if (block->scoring->shapes_only)
        return read_shapes(block, reads, error);
    TRY(read_truth(block, reads, error));
    if (block->scoring->fields[ARG_WEIGHT] != NO_FIELD)
        TRY(read_weights(block, error));
    if (reads & (READ_PREDICTIONS | READ_KEYS))
        TRY(read_predictions(block, reads & READ_KEYS, error));
    if (scoring_drops_samples(block->scoring))
        TRY(drop_ignored(block, error));
    TRY(check_cast_labels(block, error));
    return check_sample_values(block, error);
}

int block_check_labels(const struct block *block, size_t classes, struct muster_error *error)
{
    if (classes == 2 && all_binary(block->truth, block->count))
        return 0;
    for (size_t i = 0; i < block->count; i++) {
        double label = block->truth[i];
        if (is_class(label, classes))
            continue;
        if (classes == 2)
            return FAIL_IN_SAMPLE(error, block, ARG_TRUTH, i,
                                  "is %.10g, which is neither 0 nor 1; ignore= skips padding",
                                  label);
        return FAIL_IN_SAMPLE(error, block, ARG_TRUTH, i,
                              "is %.10g, which is not a class from 0 to %zu; ignore= skips padding",
                              label, classes - 1);
    }
    return 0;
}

int block_refuse_padding(const struct block *block, double lowest, double highest,
                         struct muster_error *error)
{
    const struct metric_call *call = block->scoring->call;
    if (call->ignores_nothing || call->from_format_1)
        return 0;
    for (size_t i = 0; i < block->count; i++)
        if (block->truth[i] >= lowest && block->truth[i] <= highest)
            return FAIL_IN_SAMPLE(error, block, ARG_TRUTH, i,
                                  "is %.10g, which usually marks padding; give ignore=%.10g to "
                                  "leave such samples out, or ignore=none to count them",
                                  block->truth[i], block->truth[i]);
    return 0;
}

void block_free(struct block *block)
{
    for (size_t i = 0; i < COLUMN_ARGUMENT_COUNT; i++) {
        gathered_free(&block->gathered[i]);
        buffer_free(&block->numbers[i]);
    }
    buffer_free(&block->truth_key_buffer);
    buffer_free(&block->source_index_buffer);
    buffer_free(&block->scratch);
}
