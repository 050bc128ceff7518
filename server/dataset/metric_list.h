/* The names and expressions of some built-in metrics, packed so that they are quick to copy. */
#ifndef SERVER_DATASET_METRIC_LIST_H
#define SERVER_DATASET_METRIC_LIST_H

#include "common/base/buffer.h"
#include "common/base/error.h"

/* All zeros is an empty one. Check `text.failed` after adding to it. */
struct metric_list {
    struct buffer text; /* each one's name and expression, ending in NUL */
    size_t count;
};

/* Appends a copy of the metric's name and expression. */
void metric_list_add(struct metric_list *list, const struct muster_metric_spec *spec);
/* Returns a copy of the list, which the caller frees. */
struct metric_list metric_list_copy(const struct metric_list *list);

/* Iterates over the list: returns the name and expression of the metric at the cursor `*at`, which
 * starts as 0, and advances the cursor. The caller must stop after the last metric. */
struct muster_metric_spec metric_list_next(const struct metric_list *list, size_t *at);

/* The expression of the metric of that name, or NULL. */
const char *metric_list_find(const struct metric_list *list, const char *name);

/* Frees the list's memory, and leaves it empty. */
void metric_list_free(struct metric_list *list);

#endif
