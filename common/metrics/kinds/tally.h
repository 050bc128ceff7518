/* Predicted classes, and how often each class is predicted, true, or both. */
#ifndef COMMON_METRICS_KINDS_TALLY_H
#define COMMON_METRICS_KINDS_TALLY_H

#include "common/metrics/engine/scan.h"

#define CLASS_ARGS (USUAL_ARGS | ARG(CLASS_AXIS) | ARG(THRESHOLD))

/* Checks that the options suit the predictions, and says how to read them. */
int classes_reading(const struct scoring *scoring, unsigned *out, struct muster_error *error);

/* The class of the highest score, or whether the score reaches the threshold, or the prediction. */
static inline double predicted_class(const struct block *block, size_t sample)
{
    const struct scoring *scoring = block->scoring;
    if (block->keys)
        return (double)best_class(block->keys + sample * scoring->width, scoring->width);
    double prediction = block->predictions[sample];
    return scoring_has(scoring, ARG_THRESHOLD)
               ? prediction >= scoring_option(scoring, ARG_THRESHOLD)
               : prediction;
}

/* Sets `scoring->classes`, unless an earlier run has. */
int classes_count(struct scoring *scoring, struct muster_error *error);

/* Checks a sample's prediction. One of the ignored label, if that is no class, gives `classes`. */
int classes_predicted(const struct block *block, size_t sample, size_t classes, size_t *out,
                      struct muster_error *error);

/* Weights of the samples of one class, or label. */
struct tally {
    double correct;
    double predicted;
    double actual;
};

typedef int tally_reader(struct scoring *scoring, const struct tally *tallies, const void *context,
                         struct muster_error *error);

/* Gives `read` a tally for each class, and one more for predictions of the ignored label. */
int classes_tally(struct scoring *scoring, tally_reader *read, const void *context,
                  struct muster_error *error);

#endif
