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

/* Groups the rows being scored by their value in the column given as the metric's argument
 * `column`. `out` must be zeroed, and be freed with groups_free even if this fails. */
int groups_build(struct scoring *scoring, enum argument column, struct groups *out,
                 struct muster_error *error);

void groups_free(struct groups *groups);

/* Returns a table of one group's rows. It is a view into `groups`, and needs no freeing. */
struct table groups_rows(const struct groups *groups, size_t group);

/* The index of the group that holds position `row` of the rows, once they are sorted into
 * groups. */
size_t groups_find(const struct groups *groups, size_t row);

/* Appends to `out`, as text, the value that a group's rows share in the column that they were
 * grouped by, in the form of muster_value's `slice`. No two groups have one label. */
void groups_label(const struct groups *groups, size_t group, struct buffer *out);

#endif
