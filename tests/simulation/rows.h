/* The rows that simulated ranks push and read. Their columns are "id", "tag" and "blob". */
#ifndef TESTS_SIMULATION_ROWS_H
#define TESTS_SIMULATION_ROWS_H

#include "tests/simulation/process.h"

enum { MAX_SIMULATED_PUSH_ROWS = 40 };

/* The tag tells copies of one id apart, and decides the bytes of the row's blob. Only an odd tag
 * can have a blob that is larger than the ring. */
struct row {
    int64_t id;
    int64_t tag;
};

/* Makes room in a full ring by letting the world go on. Returns 0, or fails the push. */
typedef int room_waiter(struct process *process, size_t size);

/* Pushes the rows as one batch, and returns ring_push's status. */
int rows_push(struct process *process, uint32_t handle, const struct row *rows, size_t count,
              room_waiter *wait_for_room);

/* Appends the rows of the reply to a READ to `out`, and checks their blobs. */
void rows_decode(const struct buffer *reply, struct buffer *out);

/* Keeps the first copy of each id, in order of id, as a keyed dataset does. Returns how many. */
size_t rows_deduplicate(struct row *rows, size_t count);

#endif
