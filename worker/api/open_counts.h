/* How often a worker has opened each name. The aggregator makes the default steps from this, and
 * tells a repeated open by it. The counts outlast the worker's sessions. */
#ifndef WORKER_API_OPEN_COUNTS_H
#define WORKER_API_OPEN_COUNTS_H

#include "common/wire/protocol.h"

struct open_counts {
    struct nonce opener; /* random */
    struct name_count *names;
};

/* Counts an open of a dataset name. Sets open->nth to the number of this worker's earlier opens of
 * that name, from which the aggregator makes the default step, and open->opener to the worker's
 * random id. For a dataset of several ranks, earlier opens for a single rank are not counted. Needs
 * the shared client's `lock`. */
int open_counts_add(struct open_counts *counts, struct open_request *open,
                    struct muster_error *error);

/* Uncounts an open that was refused, so that the next open of that name gets the same sequence
 * number. Does nothing if a later open has been counted since. Needs the shared client's `lock`. */
void open_counts_take_back(struct open_counts *counts, const struct open_request *open);

void open_counts_free(struct open_counts *counts);

#endif
