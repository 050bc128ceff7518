/* The aggregator's core and one connection to it, stepped by hand on one thread. What a worker
 * would send is queued, rig_run lets the aggregator deal with it, and its messages pile up. */
#ifndef TESTS_SUPPORT_C_RIG_H
#define TESTS_SUPPORT_C_RIG_H

#include "server/connection/connection.h"
#include "tests/support/c/memory_disk.h"

enum { RIG_LEASE_MS = 1000 };

/* Bytes on their way. They lie outside the heap, so that its failures are the aggregator's. */
struct pipe {
    _Alignas(8) uint8_t bytes[1 << 20];
    size_t size;
    size_t taken;
};

struct rig {
    struct memory_disk disk;
    struct journal journal;
    struct aggregator aggregator;
    struct connection connection;
    bool inside; /* the aggregator is what is running */
    bool woken;
    int64_t now;
    char token[MAX_TOKEN_BYTES + 1];
    struct pipe control, stream, answers;
};

extern struct rig rig;

/* Starts an aggregator on rig.disk, and recovers if it is `durable`. Stop it even if this fails. */
int rig_start(bool durable, struct muster_error *error);

/* To the disk it is as if the aggregator had been killed. Aborts if anything there is still held.
 */
void rig_stop(void);

/* Replaces the connection, and queues a login as rank 0 of 1 and a request for a link. */
void rig_connect(uint8_t process, uint64_t stored);

/* These queue a message, and bytes for the control connection and for the link. What does not fit
 * is dropped. */
void rig_send(uint32_t type, const void *body, size_t size);
void rig_send_raw(const void *bytes, size_t size);
void rig_stream(const void *bytes, size_t size);

/* As rig_send, and frees the body. */
void rig_send_buffer(uint32_t type, struct buffer *body);

/* Until nothing more happens. */
void rig_run(void);

/* Gives false if the aggregator has said no more. */
bool rig_receive(struct message *out);

#endif
