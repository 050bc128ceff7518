/* The simulated job: ranks that each run a small random program, and a model of what they pushed.
 */
#ifndef TESTS_SIMULATION_JOB_H
#define TESTS_SIMULATION_JOB_H

#include "tests/simulation/world.h"
#include "worker/core/client.h"

enum { MAX_RANKS = 5, MAX_PASSES = 3, MAX_PUSHES = 12, MAX_ROWS = 40, ID_RANGE = 300 };

/* A row's tag says who pushed it, and decides the bytes of its blob. */
struct row {
    int64_t id;
    int64_t tag;
};

struct pushed {
    struct row rows[MAX_ROWS];
    size_t count;
    uint64_t end; /* in the stream */
};

/* What one rank did and saw in one pass. */
struct pass_record {
    struct pushed pushes[MAX_PUSHES];
    size_t push_count;
    bool finished;
    bool has_result;
    bool complete;
    int64_t duplicates;
    struct buffer rows_read; /* struct row */
};

enum rank_stage { CONNECTING, OPENING, PUSHING, WAITING, WAITING_PARTIAL, READING, DRAINING, GONE };

struct rank {
    int number;
    struct ring ring;
    struct client client;
    int64_t client_due;
    bool early_fault; /* one has struck it before its first link */

    enum rank_stage stage;
    bool in_push;
    int64_t resumes_at;
    size_t pass;
    size_t pushes_left;
    struct request *request;
    int64_t result_rows;
    struct pass_record records[MAX_PASSES];
};

struct job_plan {
    struct rank ranks[MAX_RANKS];
    int rank_count;
    size_t pass_count;
    bool keyed[MAX_PASSES];
    int victim; /* the rank that has been killed, or -1 */
    int64_t killed_at;
    bool durable; /* the aggregator has a journal */
    int restarts;
    bool disk_failed;
};

extern struct job_plan plan;

/* main.c: lets one thing happen anywhere in the world. */
void world_step(void);
void kill_rank(struct rank *rank);
transport_finder find_transport;
bool is_due(int64_t due, const struct channel *channel, short events, const struct link *link);

/* server.c */

enum { MAX_PEERS = 64, SERVER_ACTORS = MAX_PEERS + 2 };

/* Returns the job's token. */
const char *server_begin(void);
void server_end(void);

/* Returns false if that actor has nothing to do. */
bool server_step(size_t actor);

/* The earliest of `next` and its own deadlines. */
int64_t server_next_due(int64_t next);

/* Kills it now, or at one of its next calls to the disk. */
void server_doom(void);
void server_restart_if_dead(void);

void server_check_lease(void);

/* rank.c */
void rank_start(struct rank *rank, const char *token, transport_finder *find);
bool rank_can_act(struct rank *rank);
void rank_act(struct rank *rank);
void rank_free(struct rank *rank);

/* model.c */
size_t model_blob(int64_t tag, uint8_t *out);
void model_check(void);

enum { MAX_BLOB_BYTES = 150000 };

#endif
