/* The actions by which processes come and go. */
#include <stdio.h>

#include "tests/simulation/lifecycle/actions.h"
#include "tests/simulation/lifecycle/driver.h"
#include "tests/simulation/lifecycle/queries.h"
#include "tests/simulation/tasks.h"

/* A launch's processes all start this long after the last launch's last event, and this long before
 * the first of them connects. A login takes less, so none is taken for another launch's. */
enum { LAUNCH_MARGIN_MS = 100 };

static bool may_start_process(void)
{
    return process_count < MAX_PROCESSES;
}

static void start_rank(uint32_t rank, int process_id)
{
    const struct model_launch *launch = model_current_launch();
    struct hello hello = {.token = server_token(),
                          .process = {{(uint8_t)process_id}},
                          .rank = rank,
                          .world_size = launch->world_size,
                          .launch = launch->name};
    struct process *process = process_start(hello, launch->processes_started_at);
    world_trace("process %d starts as rank %u of %u in launch %zu, with id %d", process->number,
                rank, launch->world_size, model.launch_count, process_id);
    model_add_rank(process, rank, process_id);
    drive_until_quiet();
}

static int new_process_id(void)
{
    return process_count + 1;
}

bool act_launch(void)
{
    const struct model_launch *last = model_current_launch();
    struct model_launch launch = {.world_size = 1 + (uint32_t)roll(MAX_WORLD)};
    uint32_t rank = (uint32_t)roll(launch.world_size);
    /* Without a name, a launch is told from the last by its size, or by a rank that both have. */
    bool is_recognised = !last || scenario.named_launches ||
                         last->world_size != launch.world_size ||
                         last->slots[rank].state != SLOT_UNTAKEN;
    if (!is_recognised || !may_start_process() || model.launch_count == MAX_LAUNCHES)
        return false;
    if (scenario.named_launches)
        snprintf(launch.name, sizeof launch.name, "launch%u", (uint8_t)model.launch_count);
    drive_for(2 * LAUNCH_MARGIN_MS, false);
    launch.processes_started_at = world.now - LAUNCH_MARGIN_MS;
    model_begin_launch(launch);
    start_rank(rank, new_process_id());
    return true;
}

/* A rank that has not connected, the same process again after it has gone, or a replacement. */
bool act_start_rank(void)
{
    const struct model_launch *launch = model_current_launch();
    uint32_t rank = (uint32_t)roll(launch->world_size);
    const struct model_slot *slot = &launch->slots[rank];
    if (!may_start_process())
        return false;
    if (slot->state == SLOT_UNTAKEN || (scenario.named_launches && one_in(4)))
        start_rank(rank, new_process_id());
    else if (slot->state != SLOT_CONNECTED && one_in(2))
        start_rank(rank, slot->process_id);
    else
        return false;
    return true;
}

/* No tick comes between the two, so a dataset may be joined by a rank that it has given up on.
 * A result that was built in between would be half of each moment, so no query may be due one. */
bool act_start_rank_and_open(void)
{
    const struct model_launch *launch = model_current_launch();
    uint32_t rank = (uint32_t)roll(launch->world_size);
    const struct model_slot *slot = &launch->slots[rank];
    if (!may_start_process() || slot->state == SLOT_CONNECTED ||
        (!tasks_are_idle() && queries_are_under_way()))
        return false;
    server_hold_ticker(true);
    start_rank(rank, slot->state == SLOT_UNTAKEN ? new_process_id() : slot->process_id);
    act_open_as(&model.workers[model.worker_count - 1]);
    server_hold_ticker(false);
    return true;
}

bool act_start_reader(void)
{
    if (!may_start_process())
        return false;
    model_add_reader(process_start((struct hello){.token = server_token(), .reader = true}, 0));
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
    return true;
}

bool act_kill(void)
{
    struct model_worker *worker = choose_worker(false);
    if (!worker)
        return false;
    queries_cancel(worker);
    process_kill(worker->process);
    worker->state = WORKER_KILLED;
    return true;
}
