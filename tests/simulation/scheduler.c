#include "tests/simulation/scheduler.h"

#include "tests/simulation/server.h"

bool scheduler_step(actor_stepper *step_own, size_t own_count)
{
    network_deliver();
    size_t first_process = server_actor_count();
    size_t first_own = first_process + (size_t)process_count;
    size_t count = first_own + own_count;
    for (size_t tried = 0, actor = roll(count); tried < count; tried++) {
        actor = actor + 1 < count ? actor + 1 : 0;
        if (actor < first_process ? server_step(actor)
            : actor < first_own   ? process_step(&processes[actor - first_process])
                                  : step_own(actor - first_own))
            return true;
    }
    return false;
}

int64_t scheduler_next_due(void)
{
    int64_t arrival_at = network_deliver();
    int64_t server_due = server_next_due();
    int64_t next = MIN(arrival_at, server_due);
    for (int i = 0; i < process_count; i++)
        if (process_is_running(&processes[i]))
            next = MIN(next, processes[i].due);
    return next;
}
