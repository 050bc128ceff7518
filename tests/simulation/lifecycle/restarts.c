/* Kills the aggregator, between requests or in the middle of one. It starts again at once. */
#include "tests/simulation/driver.h"
#include "tests/simulation/lifecycle/actions.h"
#include "tests/simulation/tasks.h"

/* Every process connects anew after each, and the network has only so many sockets. */
enum { MAX_RESTARTS = 20 };

bool restart_is_possible(void)
{
    /* A loss by damage is not journalled, so a later restart may find another cause for it. */
    for (size_t i = 0; i < model.member_count; i++)
        if (model.members[i].loss_code == MUSTER_E_INCOMPLETE)
            return false;
    return model.options.has_journal && server_restart_count() < MAX_RESTARTS;
}

bool act_restart(void)
{
    struct model_worker *worker = choose_worker(false);
    if (!worker || !restart_is_possible())
        return false;
    server_kill();
    drive_until_quiet();
    damage_reveal(worker);
    return true;
}

/* With a task pending, a query could be answered between the restart and the repeated request. */
void restart_maybe_plan(void)
{
    if (scenario.kills_in_requests && tasks_are_idle() && restart_is_possible() && one_in(10))
        server_kill_at_disk_call(1 + roll(4));
}

void restart_conclude(void)
{
    server_kill_at_disk_call(0);
    if (server_restart_count() > model.restart_count)
        model_restart();
    model.restart_count = server_restart_count();
}
