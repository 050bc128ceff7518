/* Tests of a dataset's values, for columns whose shapes have more than one reading. Each stops at
 * the first block of rows that does not fit. `*out` is false if there are no samples. */
#ifndef COMMON_METRICS_ENGINE_PATTERNS_H
#define COMMON_METRICS_ENGINE_PATTERNS_H

#include "common/metrics/engine/scoring.h"

/* Sets `*out` to whether no label or predicted class, of which each sample has one, is above 1 or
 * has a fraction. Negative numbers may be a code of -1 and 1, or padding. */
int patterns_have_two_classes(struct scoring *scoring, bool *out, struct muster_error *error);

/* Sets `*out` to whether the labels are one-hot along their `first` axis, or else their last: that
 * axis has a fixed size, some label is 1, and no two along it are. Padding may have no 1. */
int patterns_are_one_hot(struct scoring *scoring, bool first, bool *out,
                         struct muster_error *error);

/* Sets `*out` to whether each sample's predictions differ from one another and are not negative, as
 * the ids of its top classes would be. */
int patterns_may_be_class_ids(struct scoring *scoring, bool *out, struct muster_error *error);

/* Sets `*out` to whether every label is below the number of class scores. */
int patterns_labels_have_scores(struct scoring *scoring, bool *out, struct muster_error *error);

#endif
