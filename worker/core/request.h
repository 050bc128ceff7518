/* One request to the aggregator, and its answer. */
#ifndef WORKER_CORE_REQUEST_H
#define WORKER_CORE_REQUEST_H

#include "common/wire/protocol.h"

struct request {
    struct request *next;
    uint32_t type;
    uint32_t id;
    struct buffer body;
    /* It is held back until the stream is stored up to here, which orders it after pushes. */
    uint64_t after;
    bool detached; /* nobody waits for it, so the client frees it */
    bool sent;
    int64_t sent_at; /* the last time; 0 before the first */
    bool done;
    struct muster_error error;
    struct buffer reply;
};

/* Returns NULL if there is no memory. Write the body with codec_writer(&request->body). */
struct request *request_new(uint32_t type, uint64_t after);
void request_free(struct request *request);

/* As request_new, with the body written. Each is for the types whose body is that struct. */
struct request *handle_request_new(uint32_t type, uint64_t after, struct handle_request body);
struct request *attach_request_new(uint32_t type, struct attach_request body);
struct request *wait_request_new(uint32_t type, uint64_t after, struct wait_request body);

/* Makes the ABORT which says that rows of a dataset were lost on this rank. Returns NULL if there
 * is no memory. */
struct request *lost_rows_abort_new(uint32_t handle, uint64_t after, const char *reason);

#endif
