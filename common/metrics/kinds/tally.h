/* Predicted classes, and how often each class is predicted, true, or both. */
#ifndef COMMON_METRICS_KINDS_TALLY_H
#define COMMON_METRICS_KINDS_TALLY_H

#include "common/metrics/engine/scan.h"

#define CLASS_ARGS (USUAL_ARGS | ARG(CLASS_AXIS) | ARG(MULTILABEL) | ARG(THRESHOLD))

/* Sets `*out` to the READ_ flag that loads predictions as a classification metric needs them: as
 * sort keys if there is a score for each class, and else as doubles. Fails if `threshold=` or
 * `classes=` does not suit such scores. */
int classes_choose_reads(const struct scoring *scoring, unsigned *out, struct muster_error *error);

/* A sample's predicted class: the one with the highest score, or whether its score reaches
 * `threshold=`, or else the prediction itself. */
static inline double predicted_class(const struct block *block, size_t sample)
{
    const struct scoring *scoring = block->scoring;
    if (block->keys)
        return (double)best_class(block->keys + sample * scoring->width, scoring->width);
    double prediction = block->predictions[sample];
    return scoring_has(scoring, ARG_THRESHOLD) ? prediction >= scoring->threshold : prediction;
}

/* Takes a class `absent` that is no label or prediction, for a result with an entry for each class.
 * Fails if only the values tell how many classes there are: scikit-learn would leave that one out,
 * and so give the later ones other indexes. */
int classes_check_absent(const struct scoring *scoring, size_t absent, struct muster_error *error);

/* Works out the number of classes, unless it is already known, and stores it in `scoring->classes`.
 * It comes from the columns' shapes or the metric's options, or else from the highest class that
 * occurs. */
int classes_count(struct scoring *scoring, struct muster_error *error);

/* Sets `*out` to a sample's predicted class, which must be a whole number below `classes`. Any
 * other prediction fails, unless it equals `ignore=`, which gives `*out` = `classes`. */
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

/* Counts, by weight, each class's correct predictions, all its predictions and its labels, and
 * calls `read` with those counts and `context`. One more entry after the classes counts predictions
 * that equal `ignore=`. */
int classes_tally(struct scoring *scoring, tally_reader *read, const void *context,
                  struct muster_error *error);

#endif
