/* Metrics that the aggregator cannot compute itself, such as Python functions. A rank promises one,
 * and some client later publishes its value. Those who wait for the dataset wait for that too.
 * Everything here needs the aggregator's lock. */
#ifndef SERVER_DATASET_PROMISES_H
#define SERVER_DATASET_PROMISES_H

#include "common/wire/protocol.h"

struct dataset;
struct promise;

/* Rank 0's promise replaces another's. Otherwise the first stands, while its rank is there. */
int promise_make(struct dataset *dataset, const char *name, uint32_t rank, const void *owner,
                 struct muster_error *error);

/* The first value for each version of the dataset stands. */
int promise_publish(struct dataset *dataset, struct muster_metric *metric,
                    struct muster_error *error);

bool promises_include(struct dataset *dataset, const char *name);

/* The owner has gone, so what it has not published fails. */
void promises_fail_unpublished(struct dataset *dataset, const void *owner);

/* The rows have changed, so the values no longer hold. */
void promises_reset(struct dataset *dataset);

/* The name of one that is still to come, or NULL. */
const char *promises_outstanding(const struct dataset *dataset);

/* Appends the list of metrics that follows a summary. Without `values`, all count as pending. */
void promises_encode(const struct dataset *dataset, bool values, struct buffer *out);

/* The same for a look at a dataset that has an outcome. That must be quick, so a value that is
 * larger than what is left of `budget` loses its JSON, and its other values unless they are few. It
 * is given a note that says so. */
void promises_sketch(const struct dataset *dataset, size_t budget, struct buffer *out);

void promises_free(struct dataset *dataset);

#endif
