/* What retrieval metrics know of the relevant items that a query's list may lack, as a system's top
 * k does: from `relevant=` and `ideal=`. */
#ifndef COMMON_METRICS_KINDS_UNLISTED_H
#define COMMON_METRICS_KINDS_UNLISTED_H

#include "common/metrics/kinds/queries.h"

/* Fails if the dataset's lists are those that the measure `doubts`, and the expression does not say
 * what they lack. */
int unlisted_check_lists(const struct scoring *scoring, const struct candidates *candidates,
                         enum doubted_lists doubts, struct muster_error *error);

/* Whether the items that `relevant=` counts and the lists lack may have grades other than 1: some
 * candidate has. */
bool unlisted_grades_are_unknown(const struct scoring *scoring,
                                 const struct candidates *candidates);

/* How many values query number `index` has in the `ideal=` column, or 0 if there is none.
 * `ordered` is from candidates_scoring. */
size_t unlisted_count_grades(const struct scoring *ordered, const struct candidates *candidates,
                             size_t index);

/* Sets the sorted grades of `query`, which is number `index`, and with `ideal=` also its count of
 * relevant items. They lie in `scratch`. Fails if that column does not suit the query's list. */
int unlisted_load_grades(const struct candidates *candidates, size_t index, struct query *query,
                         struct buffer *scratch, struct muster_error *error);

#endif
