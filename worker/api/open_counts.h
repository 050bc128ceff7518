/* How often a worker has opened each name. The aggregator makes the default steps from this, and
 * tells a repeated open by it. The counts outlast the worker's sessions. */
#ifndef WORKER_API_OPEN_COUNTS_H
#define WORKER_API_OPEN_COUNTS_H

#include "common/wire/protocol.h"

struct open_counts {
    struct nonce opener; /* random */
    struct name_count *names;
};

/* Counts an open, and sets its `opener`, and its `nth` to the number of earlier opens of its name.
 * For a dataset of several ranks, `nth` leaves out earlier opens for one rank alone. Needs the
 * shared client's `lock`. */
int open_counts_add(struct open_counts *counts, struct open_request *open,
                    struct muster_error *error);

/* Undoes open_counts_add for `open`, unless later opens of its name have moved `nth` on. Needs the
 * shared client's `lock`. */
void open_counts_take_back(struct open_counts *counts, const struct open_request *open);

void open_counts_free(struct open_counts *counts);

#endif
