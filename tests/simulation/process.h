/* The simulated processes: libworker's real client, with its ring, as a rank or a reader. */
#ifndef TESTS_SIMULATION_PROCESS_H
#define TESTS_SIMULATION_PROCESS_H

#include "tests/simulation/network.h"
#include "worker/core/client.h"

enum { MAX_PROCESSES = 24 };

struct process {
    int number; /* its index in `processes` */
    struct ring ring;
    struct client client;
    int64_t due; /* when the client is to be stepped, unless a socket is ready sooner */
    bool killed;
    bool leaving;
    bool may_be_refused; /* at its login; else that fails the run */
    /* A connection of its own has been broken. Two such faults before its first link would make it
     * give up on the transport. */
    bool has_had_fault;
    int refusal; /* the code with which a push was last refused, or 0 */
};

extern struct process processes[MAX_PROCESSES];
extern int process_count;

/* Starts a process that logs in with `hello`, once its session is filled in. */
struct process *process_start(struct hello hello);

/* Steps the client if it is due. Returns false if it was not. */
bool process_step(struct process *process);

/* Whether it has neither ended nor been killed. */
bool process_is_running(const struct process *process);

/* Stops stepping the process, and breaks its connections with that fault. */
void process_kill(struct process *process, enum fault fault);

/* Says goodbye. The process runs until the aggregator has closed the connection. */
void process_leave(struct process *process);

/* A request that is sent only when the process's pushes so far are stored. */
struct request *process_new_request(struct process *process, uint32_t type);

/* The same, with the body of EXPECT, FLUSH, FINISH, ABORT, RELEASE or PROMISE. */
struct request *process_new_handle_request(struct process *process, uint32_t type,
                                           struct handle_request body);

void process_submit(struct process *process, struct request *request);

/* Fails the requests that are still unanswered, and frees every process. */
void processes_free(void);

#endif
