/* The actions by which processes come and go. */
#include <stdio.h>

#include "tests/simulation/driver.h"
#include "tests/simulation/lifecycle/actions.h"
#include "tests/simulation/lifecycle/queries.h"
#include "tests/simulation/tasks.h"

static bool may_start_process(void)
{
    return process_count < MAX_PROCESSES;
}

static void start_rank(struct model_launch *launch, uint32_t rank, int process_id)
{
    struct hello hello = {.process = {{(uint8_t)process_id}},
                          .rank = rank,
                          .world_size = launch->world_size,
                          .launch_kind = launch->named ? LAUNCH_NAMED : LAUNCH_IDENTIFIED,
                          .launch = launch->identity};
    struct process *process = process_start(hello);
    world_trace("process %d starts as rank %u of %u in %s, named %d, with id %d", process->number,
                rank, launch->world_size, launch->identity, launch->named, process_id);
    model_add_rank(process, launch, rank, process_id);
    drive_until_quiet();
}

/* Newer processes have higher ids. */
static int new_process_id(void)
{
    return process_count + 1;
}

/* Mostly the newest launch, and never one that the aggregator may have forgotten. */
static struct model_launch *choose_launch(void)
{
    struct model_launch *launch = &model.launches[roll(model.launch_count)];
    return one_in(2) && !model_is_unused(launch) ? launch : &model.launches[model.launch_count - 1];
}

bool act_launch(void)
{
    if (!may_start_process() || model.launch_count == MAX_LAUNCHES)
        return false;
    struct model_launch *launch = &model.launches[model.launch_count++];
    launch->world_size = 1 + (uint32_t)roll(MAX_WORLD);
    launch->named = !one_in(3);
    snprintf(launch->identity, sizeof launch->identity, "launch%u", (uint8_t)model.launch_count);
    start_rank(launch, (uint32_t)roll(launch->world_size), new_process_id());
    return true;
}

/* A rank that has not connected, the same process again after it has gone, or another process. */
bool act_start_rank(void)
{
    struct model_launch *launch = choose_launch();
    uint32_t rank = (uint32_t)roll(launch->world_size);
    const struct model_slot *slot = &launch->slots[rank];
    if (!may_start_process())
        return false;
    if (slot->state == SLOT_UNTAKEN || one_in(5))
        start_rank(launch, rank, new_process_id());
    else if (slot->state != SLOT_CONNECTED && one_in(2))
        start_rank(launch, rank, slot->process_id);
    else
        return false;
    return true;
}

/* No tick comes between the two, so a dataset may be joined by a rank that it has given up on.
 * A result that was built in between would be half of each moment, so no query may be due one. */
bool act_start_rank_and_open(void)
{
    struct model_launch *launch = choose_launch();
    uint32_t rank = (uint32_t)roll(launch->world_size);
    const struct model_slot *slot = &launch->slots[rank];
    if (!may_start_process() || slot->state == SLOT_CONNECTED ||
        (!tasks_are_idle() && queries_are_under_way()))
        return false;
    server_hold_ticker(true);
    start_rank(launch, rank, slot->state == SLOT_UNTAKEN ? new_process_id() : slot->process_id);
    act_open_as(&model.workers[model.worker_count - 1]);
    server_hold_ticker(false);
    return true;
}

bool act_start_reader(void)
{
    if (!may_start_process())
        return false;
    model_add_reader(process_start((struct hello){.reader = true}));
    drive_until_quiet();
    return true;
}

bool act_leave(void)
{
    struct model_worker *worker = choose_worker(false);
    if (!worker)
        return false;
    queries_cancel(worker);
    process_leave(worker->process);
    drive_until_quiet();
    model_end_session(worker);
    drive_for(1, false); /* so that no later open is of the same moment */
    return true;
}

bool act_kill(void)
{
    struct model_worker *worker = choose_worker(false);
    /* The model could not tell which of a rank's killed workers is given up last. */
    if (!worker ||
        (worker->launch && model_count_workers(worker->launch, worker->rank, WORKER_KILLED)))
        return false;
    queries_cancel(worker);
    worker->fell_silent = one_in(2);
    process_kill(worker->process, worker->fell_silent ? FAULT_SILENCE : FAULT_RESET);
    worker->state = WORKER_KILLED;
    return true;
}

void idle_to_next_period(bool with_tasks)
{
    world_trace("period %d ends", model.period);
    drive_for(IDLE_MS, with_tasks);
    model_next_period();
}
