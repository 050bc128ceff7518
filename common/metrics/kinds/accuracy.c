/* Accuracy: the fraction of samples whose label is the predicted class, or is among the k best. */
#include "common/metrics/kinds/tally.h"

/* Fails unless a sample's value in that column is a whole number, as a class must be. */
static int check_whole_number(const struct block *block, enum argument column, size_t sample,
                              double value, struct muster_error *error)
{
    if (fabs(value) < 0x1p53 && value == (double)(int64_t)value)
        return 0;
    return FAIL_IN_SAMPLE(
        error, block, column, sample, "is %.10g, but a class is a whole number below 2^53%s", value,
        column == ARG_PREDICTION ? "; for scores, give threshold= or push one for each class" : "");
}

/* Adds a block of samples to the running accuracy: 1 for each whose predicted class is its label,
 * and 0 for the others. Fails if either is not a valid class. */
static int add_top_1_matches(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    if (block->keys || scoring_has(block->scoring, ARG_THRESHOLD))
        TRY(block_check_labels(block, MAX(block->scoring->width, 2), error));
    TRY(block_refuse_padding(block, PADDING_LABEL, PADDING_LABEL, error));
    for (size_t i = 0; i < block->count; i++) {
        double predicted = predicted_class(block, i);
        TRY(check_whole_number(block, ARG_PREDICTION, i, predicted, error));
        TRY(check_whole_number(block, ARG_TRUTH, i, block->truth[i], error));
        block_add(block, i, predicted == block->truth[i]);
    }
    return 0;
}

/* Adds a block of samples to the running top-k accuracy: 1 for each whose label is among its k
 * highest scores, and 0 for the others. Of tied classes the last ranks highest, as in
 * scikit-learn. */
static int add_top_k_matches(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    size_t classes = block->scoring->width;
    size_t k = (size_t)scoring_option(block->scoring, ARG_K);
    TRY(block_check_labels(block, classes, error));
    for (size_t i = 0; i < block->count; i++) {
        const uint64_t *keys = block->keys + i * classes;
        size_t label = (size_t)block->truth[i];
        size_t ahead = 0;
        for (size_t other = 0; other < classes; other++)
            ahead += other > label ? keys[other] >= keys[label] : keys[other] > keys[label];
        block_add(block, i, ahead < k);
    }
    return 0;
}

/* Adds a block of multilabel input to the running subset accuracy: 1 for each set of labels that
 * are all predicted correctly, and 0 for the others. `labels` points to the size_t number in a set.
 * Fails unless every value is 0 or 1, and a set's labels have one weight. */
static int add_subset_matches(struct block *block, void *labels, struct muster_error *error)
{
    size_t size = *(size_t *)labels;
    TRY(block_check_labels(block, 2, error));
    for (size_t i = 0; i < block->count;) {
        size_t first = i;
        size_t end = (block_source_index(block, first) / size + 1) * size;
        bool all_match = true;
        for (; i < block->count && block_source_index(block, i) < end; i++) {
            size_t predicted;
            TRY(classes_predicted(block, i, 2, &predicted, error));
            all_match &= (double)predicted == block->truth[i];
            if (block_weight(block, i) != block_weight(block, first))
                return FAIL_IN_SAMPLE(error, block, ARG_WEIGHT, i,
                                      "differs among one sample's labels, which multilabel=true "
                                      "scores together; push one weight for them all");
        }
        block_add(block, first, all_match);
    }
    return 0;
}

/* Reports the weighted fraction of samples whose label is the top prediction, or with `k=` is
 * among the top k. A multilabel sample must have all its labels right. */
static int accuracy(struct scoring *scoring, struct muster_error *error)
{
    bool top = scoring_has(scoring, ARG_K);
    if (scoring->width == 1 && scoring_option(scoring, ARG_K) > 1)
        return FAIL(error, MUSTER_E_INVALID,
                    "k= needs column \"%s\" to have a score for each class",
                    scoring_field(scoring, ARG_PREDICTION)->name);
    unsigned reads;
    double fraction;
    TRY(classes_choose_reads(scoring, &reads, error));
    size_t labels = 1;
    block_body *body = top && scoring->width > 1 ? add_top_k_matches : add_top_1_matches;
    if (scoring->multilabel) {
        TRY(scoring_count_labels(scoring, &labels, error));
        body = add_subset_matches;
    }
    TRY(scan_mean(scoring, reads, body, &labels, &fraction, error));
    return report_value(scoring, fraction, error);
}

const struct metric_kind accuracy_metric = {
    "accuracy", {"prediction", "label"}, accuracy, CLASS_ARGS | ARG(K), .reads_text = true};
