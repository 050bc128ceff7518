/* The simulated aggregator: the real one's step functions, on a disk in memory. Only server.c
 * names its structs. All else sees it as users do, through the wire and the API. */
#ifndef TESTS_SIMULATION_SERVER_H
#define TESTS_SIMULATION_SERVER_H

#include <jansson.h>

#include "server/journal/journal.h"
#include "tests/simulation/process.h"

struct server_options {
    bool has_journal;
    enum sync_mode sync_mode; /* No timer runs. With SYNC_ALWAYS a kill may also be a power cut. */
    uint64_t keep;            /* --keep, or 0 for all */
    bool drops_rows;          /* those past `keep` that no client holds; only without a journal */
    int64_t retain_ms;        /* --retain, or 0 */
    /* Optional: whether a call to the disk, made for that process's connection, is to fail. */
    bool (*disk_fails_for)(struct process *process);
};

void server_start(struct server_options options);

/* Checks that it has let go of every file and all budgeted memory. */
void server_stop(void);

/* The token of the one job. */
const struct token *server_token(void);

/* Its listener, its ticker and its connections are actors, numbered from 0. */
size_t server_actor_count(void);

/* Steps that actor if it is due. Returns false if it was not. */
bool server_step(size_t actor);

/* The earliest of its deadlines. */
int64_t server_next_due(void);

/* Makes the ticker due now. An early tick must always be harmless. */
void server_wake_ticker(void);

/* While it is held the ticker does not run, as if its thread were slow. */
void server_hold_ticker(bool held);

/* The API's answer for a path with its parameters. The caller frees it with json_decref. */
json_t *server_ask(const char *target);

/* Kills it now, unless a process would take that for a transport that does not work. */
void server_kill(void);

/* Has that done at its nth call to the disk from now, which then half succeeds. 0 cancels. */
void server_kill_at_disk_call(uint64_t nth);

/* Kills it, undoes all that its disk has not synced, and starts it again. */
void server_cut_power(void);

void server_restart_if_killed(void);
int server_restart_count(void);

/* Its disk, for damaging files between a kill and the restart. */
struct memory_disk *server_disk(void);

#endif
