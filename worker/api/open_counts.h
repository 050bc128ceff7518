/* How often a worker has opened each name. The aggregator makes the default steps from this, and
 * tells a repeated open by it. The counts outlast the worker's sessions. */
#ifndef WORKER_API_OPEN_COUNTS_H
#define WORKER_API_OPEN_COUNTS_H

#include "common/wire/protocol.h"

struct open_counts {
    struct nonce opener; /* random */
    struct name_count *names;
};

/* Counts an open, and sets its `opener` and `nth`. An open for one rank alone has no effect on the
 * `nth` of later ones for several ranks. Needs the shared client's `lock`. */
int open_counts_add(struct open_counts *counts, struct open_request *open,
                    struct muster_error *error);

/* Takes back the count of an open, unless a later one of its name has been counted. Needs the
 * shared client's `lock`. */
void open_counts_take_back(struct open_counts *counts, const struct open_request *open);

void open_counts_free(struct open_counts *counts);

#endif
