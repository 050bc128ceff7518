#include "common/metrics/kinds/tally.h"

#include "common/compute/budget.h"

enum { CORRECT, PREDICTED, ACTUAL, TALLY_SUMS };

int classes_choose_reads(const struct scoring *scoring, unsigned *out, struct muster_error *error)
{
    const char *column = scoring_field(scoring, ARG_PREDICTION)->name;
    *out = scoring->width > 1 ? READ_KEYS : READ_PREDICTIONS;
    if (scoring->width == 1)
        return 0;
    if (scoring_has(scoring, ARG_THRESHOLD))
        return FAIL(error, MUSTER_E_INVALID,
                    "column \"%s\" has a score for each class, so threshold= has no meaning",
                    column);
    if (scoring_has(scoring, ARG_CLASSES) &&
        scoring_option(scoring, ARG_CLASSES) != (double)scoring->width)
        return FAIL(error, MUSTER_E_INVALID, "column \"%s\" has scores for %zu classes, not %.0f",
                    column, scoring->width, scoring_option(scoring, ARG_CLASSES));
    return 0;
}

int classes_predicted(const struct block *block, size_t sample, size_t classes, size_t *out,
                      struct muster_error *error)
{
    double predicted = predicted_class(block, sample);
    bool known = is_class(predicted, classes);
    if (!known && !scoring_ignores(block->scoring, predicted))
        return FAIL_IN_SAMPLE(error, block, ARG_PREDICTION, sample,
                              "is %.10g, which is not a class from 0 to %zu; for scores, give "
                              "threshold= or push one for each class",
                              predicted, classes - 1);
    *out = known ? (size_t)predicted : classes;
    return 0;
}

/* Tracks the highest label or predicted class, other than `ignore=`, over a block of samples.
 * `context` is an array of doubles, with a maximum for each parallel part of the rows. It does not
 * check that the values are valid classes. Returns 0. */
static int find_highest_class(struct block *block, void *context, struct muster_error *error)
{
    (void)error;
    double *part = (double *)context + block->part;
    double highest = *part;
    for (size_t i = 0; i < block->count; i++) {
        const double values[] = {block->truth[i], block->predictions[i]};
        for (size_t j = 0; j < COUNT_OF(values); j++)
            if (values[j] > highest && !scoring_ignores(block->scoring, values[j]))
                highest = values[j];
    }
    *part = highest;
    return 0;
}

/* Whether only the values tell how many classes there are, and no shape or option does. */
static bool classes_come_from_values(const struct scoring *scoring)
{
    return scoring->width == 1 && !(scoring->call->has & (ARG(THRESHOLD) | ARG(CLASSES))) &&
           scoring_option(scoring, ARG_CLASS_AVERAGE) != AVERAGE_BINARY && !scoring->multilabel &&
           !scoring->call->from_format_1;
}

int classes_check_absent(const struct scoring *scoring, size_t absent, struct muster_error *error)
{
    /* Slices and resamples have the whole dataset's classes. */
    if (scoring->table != scoring->dataset || scoring->preview || scoring->classes == 1 ||
        !classes_come_from_values(scoring))
        return 0;
    return FAIL(error, MUSTER_E_INVALID,
                "class %zu never occurs; give the number of classes, as with classes=%zu, to have "
                "an entry for each from 0, or renumber the classes to leave it out",
                absent, scoring->classes);
}

int classes_count(struct scoring *scoring, struct muster_error *error)
{
    if (scoring->classes)
        return 0;
    if (scoring->multilabel)
        return scoring_count_labels(scoring, &scoring->classes, error);
    scoring->classes = classes_come_from_values(scoring) ? 1 : MAX(scoring->width, 2);
    if (scoring->width > 1 || scoring_has(scoring, ARG_THRESHOLD))
        return 0;
    if (scoring_has(scoring, ARG_CLASSES)) {
        scoring->classes = (size_t)scoring_option(scoring, ARG_CLASSES);
        return 0;
    }
    double highest[MAX_PARTS] = {0};
    TRY(scan(scoring, READ_PREDICTIONS, find_highest_class, highest, error));
    for (size_t part = 0; part < MAX_PARTS; part++)
        scoring->classes = MAX(scoring->classes, (size_t)MIN(ceil(highest[part]) + 1, MAX_CLASSES));
    return 0;
}

/* Adds a block of samples, by weight, to each class's counts of correct predictions, of all
 * predictions and of labels. Fails if a label or a prediction is not a valid class. */
static int tally_multiclass_block(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    size_t classes = block->scoring->classes;
    TRY(block_check_labels(block, classes, error));
    for (size_t i = 0; i < block->count; i++) {
        size_t actual = (size_t)block->truth[i];
        size_t predicted;
        TRY(classes_predicted(block, i, classes, &predicted, error));
        double weight = block_weight(block, i);
        sum_add(&block->sums[actual * TALLY_SUMS + CORRECT], predicted == actual ? weight : 0);
        sum_add(&block->sums[predicted * TALLY_SUMS + PREDICTED], weight);
        sum_add(&block->sums[actual * TALLY_SUMS + ACTUAL], weight);
    }
    return 0;
}

/* Adds a block of multilabel samples, by weight, to each label's counts of true positives,
 * predicted positives and actual positives. Fails unless every value is 0 or 1. */
static int tally_multilabel_block(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    TRY(block_check_labels(block, 2, error));
    for (size_t i = 0; i < block->count; i++) {
        size_t predicted;
        TRY(classes_predicted(block, i, 2, &predicted, error));
        struct sum *sums =
            block->sums + block_last_index(block, i, block->scoring->classes) * TALLY_SUMS;
        double weight = block_weight(block, i);
        sum_add(&sums[CORRECT], predicted == 1 ? weight * block->truth[i] : 0);
        sum_add(&sums[PREDICTED], predicted == 1 ? weight : 0);
        sum_add(&sums[ACTUAL], weight * block->truth[i]);
    }
    return 0;
}

int classes_tally(struct scoring *scoring, tally_reader *read, const void *context,
                  struct muster_error *error)
{
    _Static_assert(sizeof(struct tally) == TALLY_SUMS * sizeof(double), "a tally is its sums");
    unsigned reads;
    TRY(classes_choose_reads(scoring, &reads, error));
    TRY(classes_count(scoring, error));
    size_t count = (scoring->classes + 1) * TALLY_SUMS;
    void *tallies = budget_alloc_for(count * sizeof(double), "tallies", error);
    if (!tallies)
        return MUSTER_E_NO_MEMORY;
    block_body *body = scoring->multilabel ? tally_multilabel_block : tally_multiclass_block;
    int status = scan_sums(scoring, reads, body, NULL, count, tallies, error);
    if (status == 0)
        status = read(scoring, tallies, context, error);
    budget_free(tallies);
    return status;
}
