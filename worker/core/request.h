/* One request to the aggregator, and its answer. */
#ifndef WORKER_CORE_REQUEST_H
#define WORKER_CORE_REQUEST_H

#include "common/wire/protocol.h"

struct request {
    struct request *next;
    uint32_t type; /* REQUEST_OPEN, and so on */
    uint32_t id;
    struct buffer body;
    /* It is held back until the stream is stored up to here, which orders it after pushes. */
    uint64_t after;
    bool detached;   /* nobody waits for it, so the client frees it */
    bool sent;       /* on the current connection */
    int64_t sent_at; /* the last time; 0 before the first */
    bool done;       /* `error` or `reply` holds the outcome */
    struct muster_error error;
    struct buffer reply;
};

/* Makes a request with an empty body, which is held back until the aggregator has stored this
 * worker's pushed bytes up to position `after`. Write the body with codec_writer(&request->body).
 * Returns NULL if there is no memory. */
struct request *request_new(uint32_t type, uint64_t after);

/* Frees a request that is not queued, with its body and reply. Accepts NULL. */
void request_free(struct request *request);

/* Makes a request of that type, such as FLUSH or FINISH, about the dataset or result that `body`
 * names. It is held back until the aggregator has stored this worker's pushed bytes up to position
 * `after`. Returns NULL if there is no memory. */
struct request *handle_request_new(uint32_t type, uint64_t after, struct handle_request body);

/* Makes an ATTACH or REMOVE request with that body. Returns NULL if there is no memory. */
struct request *attach_request_new(uint32_t type, struct attach_request body);

/* Makes a request for a result: of type REQUEST_WAIT for a dataset's own, or REQUEST_RESUMED for
 * the rows carried over from an earlier run. It is held back until the aggregator has stored this
 * worker's pushed bytes up to position `after`. Returns NULL if there is no memory. */
struct request *wait_request_new(uint32_t type, uint64_t after, struct wait_request body);

/* Makes the ABORT request which says that rows of the dataset `handle` were lost on this rank, for
 * that reason. It is held back until the aggregator has stored this worker's pushed bytes up to
 * position `after`. Returns NULL if there is no memory. */
struct request *lost_rows_abort_new(uint32_t handle, uint64_t after, const char *reason);

#endif
