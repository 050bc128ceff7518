/* A table's rows, gathered by the value of one column: the slices of `by=`, and queries. */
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

/* `out` starts as all zeros, and is to be freed whatever the outcome. */
int groups_build(struct scoring *scoring, enum argument column, struct groups *out,
                 struct muster_error *error);
void groups_free(struct groups *groups);

/* A table of one group's rows. It borrows everything. */
struct table groups_rows(const struct groups *groups, size_t group);

/* The group that a row of `groups->table` is in. */
size_t groups_find(const struct groups *groups, size_t row);

/* Appends the value that the group's rows share, as text. */
void groups_label(const struct groups *groups, size_t group, struct buffer *out);

#endif
