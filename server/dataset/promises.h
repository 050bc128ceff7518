/* Metrics that the aggregator cannot compute itself, such as Python functions. A rank promises one,
 * and some client later publishes its value. Those who wait for the dataset wait for that too.
 * A dataset has a list of them, in the order in which they were made, under its job's lock. */
#ifndef SERVER_DATASET_PROMISES_H
#define SERVER_DATASET_PROMISES_H

#include "server/dataset/participant.h"

struct promise {
    struct promise *next;
    char name[MAX_NAME_BYTES + 1];
    uint32_t rank;
    const struct participant *owner; /* NULL once its rank has gone, or is done with it */
    bool outdated;                   /* it has no owner because the dataset has changed */
    struct buffer value;             /* an encoded metric; empty until it is published */
    struct buffer abridged_value;    /* the same, cut down to what is quick to copy */
};

/* Makes a rank's promise to compute a metric, in no list and with no value. Returns NULL if there
 * is no memory. */
struct promise *promise_new(const char *name, uint32_t rank, const struct participant *owner);

/* Stores `metric` as the value of a metric that a rank undertook to compute, encoded both whole and
 * abridged. Fails if there is no memory. */
int promise_set_value(struct promise *promise, const struct muster_metric *metric,
                      struct muster_error *error);

/* The promise of the metric of that name, or NULL. */
struct promise *promises_find(struct promise *list, const char *name);

size_t promises_count(const struct promise *list);

/* Puts a promise in the list, which takes it over. It replaces the one of its name, or else goes at
 * the end. */
void promises_put(struct promise **list, struct promise *promise);

/* Whether that participant has promised any of the list's metrics. */
bool promises_have_owner(const struct promise *list, const struct participant *owner);

/* Releases the rank `owner` from the metrics in the list that it undertook to compute. Those that
 * have no value yet are no longer awaited, and are reported as failed. */
void promises_fail_unpublished(struct promise *list, const struct participant *owner);

/* For when a rank opens a dataset that had already closed or failed: releases each rank that no
 * longer has the dataset open from the metrics in the list that it undertook to compute. Such a
 * rank has had its result, and will not compute them again for the new rows. */
void promises_end_for_new_rows(struct promise *list);

/* Whether some metric in the list has no value and no rank that is still expected to compute it, so
 * that another rank should take it on. */
bool promises_need_owner(const struct promise *list);

/* Drops the values that clients have published for the metrics in the list, for when the dataset's
 * rows have changed. */
void promises_drop_values(struct promise *list);

/* Returns the name of a metric in the list that some rank is still expected to compute and publish,
 * or NULL if there is none. */
const char *promises_outstanding(const struct promise *list);

/* Appends to `out`, encoded for a reply, the list of metrics that ranks undertook to compute
 * themselves. Without `with_values`, all are reported as still to come. Once the values have used
 * up `max_bytes`, the rest are abridged: each loses its JSON, and its other values unless they are
 * few, and gets a note that says so. */
void promises_encode(const struct promise *list, bool with_values, size_t max_bytes,
                     struct buffer *out);

/* Frees every promise in the list. Accepts NULL, and a promise that is in no list. */
void promises_free(struct promise *list);

#endif
