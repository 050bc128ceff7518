/* The actions of a lifecycle run. Each does one thing to the aggregator and the same to the model,
 * and checks what it is answered. It returns false, having done nothing, if it is not possible. */
#ifndef TESTS_SIMULATION_LIFECYCLE_ACTIONS_H
#define TESTS_SIMULATION_LIFECYCLE_ACTIONS_H

#include "tests/simulation/lifecycle/model.h"

/* What a run has chosen, besides the aggregator's options. */
extern struct scenario {
    bool may_damage; /* until it has, since a run damages its journal once */
    bool kills_in_requests;
} scenario;

/* ---- choices.c ---- */

typedef bool handle_filter(const struct model_handle *handle);

/* A worker that is running, or NULL. It is a rank if `rank_only`. */
struct model_worker *choose_worker(bool rank_only);

/* A handle of a running worker that passes the filter, and that worker. Returns NULL if none does.
 */
struct model_handle *choose_handle(handle_filter *filter, struct model_worker **worker);

/* Any dataset that there has been, or NULL. */
struct model_dataset *choose_dataset(void);

/* ---- launches.c: processes come and go ---- */

bool act_launch(void);
bool act_start_rank(void);
bool act_start_rank_and_open(void);
bool act_start_reader(void);
bool act_leave(void);
bool act_kill(void);

/* Idles until every lease and short timeout has ended, and tells the model. */
void idle_to_next_period(bool with_tasks);

/* ---- writes.c: requests that change a dataset or a handle ---- */

bool act_open(void);
bool act_open_as(struct model_worker *worker);
bool act_attach(void);
bool act_push(void);
bool act_expect(void);
bool act_promise(void);
bool act_finish(void);
bool act_abort(void);
bool act_publish(void);
bool act_release(void);
bool act_remove(void);

/* ---- reads.c: queries, which are answered later ---- */

bool act_wait(void);
bool act_ask_for_resumed(void);
bool act_read(void);
bool act_eval(void);

/* ---- restarts.c ---- */

bool act_restart(void);
bool restart_is_possible(void);

/* Now and then has the aggregator killed at one of its next calls to the disk. Only for a request
 * that has the same effect before a restart as after it. */
void restart_maybe_plan(void);

/* Cancels that, and tells the model if the aggregator has restarted. */
void restart_conclude(void);

/* ---- damage.c ---- */

bool act_damage_rows(void);
bool act_damage_evicted_rows(void);
bool act_damage_records(void);

/* Damage is found only when rows are next loaded, and a restart forgets it. This has the worker
 * load them, so that the aggregator knows of the damage as soon as the model does. */
void damage_reveal(struct model_worker *worker);

#endif
