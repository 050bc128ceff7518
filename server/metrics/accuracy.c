/* The share of rows whose predicted class is the label. A prediction is a class, as a whole number
 * or text, or else a score for each class, of which the first highest counts. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "server/metrics/metric.h"

enum {
    PREDICTION,
    LABEL
};

static int read_classes(struct block *block, size_t parameter, const double **out,
                        struct muster_error *error)
{
    TRY(block_doubles(block, parameter, out, error));
    for (size_t i = 0; i < block->rows; i++)
        if ((*out)[i] != trunc((*out)[i]) || fabs((*out)[i]) >= 0x1p53)
            return scoring_fail_at(block->scoring, parameter, block->first_row + (int64_t)i,
                                   "is not a class, which is a whole number below 2^53; apply a "
                                   "threshold, or push a score for each class",
                                   error);
    return 0;
}

static int match_classes(struct block *block, void *correct, struct muster_error *error)
{
    const double *predictions;
    const double *labels;
    TRY(read_classes(block, PREDICTION, &predictions, error));
    TRY(read_classes(block, LABEL, &labels, error));
    size_t matches = 0;
    for (size_t i = 0; i < block->rows; i++)
        matches += predictions[i] == labels[i];
    *(_Atomic size_t *)correct += matches;
    return 0;
}

static int match_scores(struct block *block, void *correct, struct muster_error *error)
{
    const uint64_t *scores;
    const double *labels;
    TRY(block_keys(block, PREDICTION, &scores, error));
    TRY(read_classes(block, LABEL, &labels, error));
    size_t classes = (size_t)block->gathered[PREDICTION].column.row_elements;
    size_t matches = 0;
    for (size_t i = 0; i < block->rows; i++, scores += classes) {
        if (labels[i] < 0 || labels[i] >= (double)classes)
            return scoring_fail_at(block->scoring, LABEL, block->first_row + (int64_t)i,
                                   "is not one of the classes that have a score", error);
        size_t best = 0;
        for (size_t class = 1; class < classes; class ++)
            best = scores[class] > scores[best] ? class : best;
        matches += best == (size_t)labels[i];
    }
    *(_Atomic size_t *)correct += matches;
    return 0;
}

static int match_texts(struct block *block, void *correct, struct muster_error *error)
{
    const struct column *a;
    const struct column *b;
    TRY(block_column(block, PREDICTION, &a, error));
    TRY(block_column(block, LABEL, &b, error));
    size_t matches = 0;
    for (size_t i = 0; i < block->rows; i++) {
        int64_t size = a->offsets[i + 1] - a->offsets[i];
        matches += size == b->offsets[i + 1] - b->offsets[i] &&
                   memcmp(a->data + a->offsets[i], b->data + b->offsets[i], (size_t)size) == 0;
    }
    *(_Atomic size_t *)correct += matches;
    return 0;
}

static bool is_text(const struct muster_field *field)
{
    return field->type == MUSTER_TEXT && field->ndim == 0;
}

static int compute(struct scoring *scoring, struct muster_error *error)
{
    const struct muster_field *prediction = scoring_field(scoring, PREDICTION);
    block_body *match = match_texts;
    if (!is_text(prediction) || !is_text(scoring_field(scoring, LABEL))) {
        bool scores =
            type_is_number(prediction->type) && prediction->ndim == 1 && prediction->shape[0] > 1;
        match = scores ? match_scores : match_classes;
        if (!scores)
            TRY(scoring_need_scalars(scoring, PREDICTION, error));
        TRY(scoring_need_scalars(scoring, LABEL, error));
    }
    _Atomic size_t correct = 0;
    TRY(scoring_for_blocks(scoring, match, (void *)&correct, error));
    scoring_set_value(scoring, (double)correct / (double)scoring->table->row_count);
    return 0;
}

const struct metric_kind accuracy_metric = {"accuracy", {"prediction", "label"}, compute};
