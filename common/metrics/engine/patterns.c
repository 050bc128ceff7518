#include "common/metrics/engine/patterns.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/metrics/engine/scan.h"

struct pattern {
    size_t size;         /* of the axis that may be one-hot */
    bool first;          /* that axis is the first, and not the last */
    atomic_bool has_one; /* some label is 1 */
    atomic_bool broken;
};

/* Records that a block does not fit the pattern, and fails so that the scan stops. */
static int stop_scan(struct pattern *pattern, struct muster_error *error)
{
    pattern->broken = true;
    return FAIL(error, MUSTER_E_INVALID, "the values do not fit the pattern");
}

/* Sets `*out` to whether there are samples, and `check` calls stop_scan for none of their blocks.
 */
static int fits_all_blocks(struct scoring *scoring, unsigned reads, block_body *check,
                           struct pattern *pattern, bool *out, struct muster_error *error)
{
    struct muster_error failure = {0};
    int status = scan(scoring, reads, check, pattern, &failure);
    *out = status == 0 && scoring->coverage.samples > 0;
    return status == 0 || pattern->broken ? 0 : error_copy(error, &failure);
}

static bool may_be_binary(double value)
{
    return value <= 1 && value == trunc(value);
}

static int check_two_classes(struct block *block, void *pattern, struct muster_error *error)
{
    for (size_t i = 0; i < block->count; i++) {
        double predicted = block->predictions[i];
        if (!may_be_binary(block->truth[i]) ||
            !(may_be_binary(predicted) || scoring_ignores(block->scoring, predicted)))
            return stop_scan(pattern, error);
    }
    return 0;
}

int patterns_have_two_classes(struct scoring *scoring, bool *out, struct muster_error *error)
{
    return fits_all_blocks(scoring, READ_PREDICTIONS, check_two_classes, &(struct pattern){0}, out,
                           error);
}

static int check_one_hot(struct block *block, void *context, struct muster_error *error)
{
    struct pattern *pattern = context;
    size_t vectors = block_row_start(block, block->rows) / pattern->size;
    bool *has_one = buffer_reserve(&block->scratch, vectors); /* for each vector along the axis */
    if (!has_one)
        return FAIL_MEMORY(error);
    memset(has_one, 0, vectors);
    for (size_t i = 0, row = 0; i < block->count; i++) {
        if (!may_be_binary(block->truth[i]))
            return stop_scan(pattern, error);
        if (block->truth[i] != 1)
            continue;
        size_t index = block_source_index(block, i);
        while (block_row_start(block, row + 1) <= index)
            row++;
        size_t start = block_row_start(block, row);
        size_t row_vectors = (block_row_start(block, row + 1) - start) / pattern->size;
        size_t vector = pattern->first ? start / pattern->size + (index - start) % row_vectors
                                       : index / pattern->size;
        if (has_one[vector])
            return stop_scan(pattern, error);
        has_one[vector] = true;
    }
    if (memchr(has_one, true, vectors))
        pattern->has_one = true;
    return 0;
}

int patterns_are_one_hot(struct scoring *scoring, bool first, bool *out, struct muster_error *error)
{
    int64_t size = scoring_truth_axis_size(scoring, first);
    struct pattern pattern = {(size_t)size, first};
    *out = false;
    if (size > 1)
        TRY(fits_all_blocks(scoring, READ_TRUTH, check_one_hot, &pattern, out, error));
    *out = *out && pattern.has_one;
    return 0;
}

static int compare_doubles(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int check_class_ids(struct block *block, void *pattern, struct muster_error *error)
{
    size_t width = block->scoring->width;
    for (size_t i = 0; i < block->count; i++) {
        double *ids = block->predictions + i * width;
        qsort(ids, width, sizeof *ids, compare_doubles);
        for (size_t j = 0; j < width; j++)
            if (ids[j] <= (j ? ids[j - 1] : -1))
                return stop_scan(pattern, error);
    }
    return 0;
}

int patterns_may_be_class_ids(struct scoring *scoring, bool *out, struct muster_error *error)
{
    return fits_all_blocks(scoring, READ_PREDICTIONS, check_class_ids, &(struct pattern){0}, out,
                           error);
}

static int check_labels_have_scores(struct block *block, void *pattern, struct muster_error *error)
{
    for (size_t i = 0; i < block->count; i++)
        if (block->truth[i] >= (double)block->scoring->width)
            return stop_scan(pattern, error);
    return 0;
}

int patterns_labels_have_scores(struct scoring *scoring, bool *out, struct muster_error *error)
{
    return fits_all_blocks(scoring, READ_TRUTH, check_labels_have_scores, &(struct pattern){0}, out,
                           error);
}
