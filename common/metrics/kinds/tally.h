/* Predicted classes, and how often each class is predicted, true, or both. */
#ifndef COMMON_METRICS_KINDS_TALLY_H
#define COMMON_METRICS_KINDS_TALLY_H

#include "common/metrics/engine/scan.h"

#define CLASS_ARGS (USUAL_ARGS | ARG(CLASS_AXIS) | ARG(THRESHOLD))

/* Checks that the options suit the predictions, and gives what a scan must read to find each
 * predicted class. */
int classes_choose_reads(const struct scoring *scoring, unsigned *out, struct muster_error *error);

/* A sample's predicted class: the one with the highest score, or whether its score reaches
 * `threshold=`, or else the prediction itself. */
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

/* Sets `scoring->classes`, unless an earlier run has: from the shapes or options, or else from the
 * highest class that occurs. */
int classes_count(struct scoring *scoring, struct muster_error *error);

/* Gives a sample's predicted class, and fails unless it is a whole number below `classes`. As an
 * exception, such a prediction that equals `ignore=` gives the value `classes`. */
int classes_predicted(const struct block *block, size_t sample, size_t classes, size_t *out,
                      struct muster_error *error);

/* The weights of one class's samples: correctly predicted as it, predicted as it, and labelled as
 * it. */
struct tally {
    double correct;
    double predicted;
    double actual;
};

typedef int tally_reader(struct scoring *scoring, const struct tally *tallies, const void *context,
                         struct muster_error *error);

/* Tallies each class, with one more tally for predictions of the ignored label, and passes them all
 * to `read`. */
int classes_tally(struct scoring *scoring, tally_reader *read, const void *context,
                  struct muster_error *error);

#endif
