/* A table's rows, grouped by the value of one column: for the slices of `by=`, and the queries of
 * `group=`. */
#ifndef COMMON_METRICS_ENGINE_GROUPS_H
#define COMMON_METRICS_ENGINE_GROUPS_H

#include "common/metrics/engine/scoring.h"

/* Groups are in ascending order, text bytewise, and each keeps its rows in order. */
struct groups {
    struct table table; /* owns its `rows`, and borrows the rest */
    size_t field;
    size_t count;
    uint32_t *starts; /* each group's first row, then the total */
};

/* Groups the run's rows by a column. `out` starts as all zeros, and must be freed even if this
 * fails. */
int groups_build(struct scoring *scoring, enum argument column, struct groups *out,
                 struct muster_error *error);

void groups_free(struct groups *groups);

/* A table of one group's rows. It borrows everything. */
struct table groups_rows(const struct groups *groups, size_t group);

/* The index of the group that holds a row of `groups->table`. */
size_t groups_find(const struct groups *groups, size_t row);

/* Appends a group's value of the grouping column, as the text that names its slice. */
void groups_label(const struct groups *groups, size_t group, struct buffer *out);

#endif
