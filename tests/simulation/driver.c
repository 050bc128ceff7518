#include "tests/simulation/driver.h"

#include "tests/simulation/scheduler.h"
#include "tests/simulation/tasks.h"

enum { MAX_STEPS = 1000 * 1000, MAX_SETTLING_MS = LEASE_MS / 4 };

static struct {
    int process;
    uint64_t steps_left; /* 0 if none is planned */
} reset;

void drive_maybe_reset(const struct process *process)
{
    reset.process = process->number;
    reset.steps_left = one_in(8) ? 1 + roll(8) : 0;
}

/* Until no actor is due at this moment. */
static void run_due_actors(void)
{
    for (int steps = 0; scheduler_step(NULL, 0) || network_deliver() <= world.now; steps++) {
        REQUIRE(steps < MAX_STEPS, "the job spins");
        if (reset.steps_left && --reset.steps_left == 0)
            network_break_one(reset.process, FAULT_RESET);
        server_restart_if_killed();
    }
}

static bool is_quiet(void)
{
    for (int i = 0; i < process_count; i++) {
        const struct process *process = &processes[i];
        if (process_is_running(process) && (!client_is_ready(&process->client) ||
                                            process->client.uplink.stored != process->ring.head))
            return false;
    }
    return network_deliver() == NEVER;
}

void drive_until_quiet(void)
{
    int64_t give_up_at = world.now + MAX_SETTLING_MS;
    server_restart_if_killed();
    for (run_due_actors(); !is_quiet(); run_due_actors()) {
        world.now = scheduler_next_due();
        REQUIRE(world.now < give_up_at, "a process does not connect, or a push is not stored");
    }
    reset.steps_left = 0;
}

void drive_until_tasks_end(void)
{
    int turns = 0;
    for (drive_until_quiet(); tasks_step(); drive_until_quiet())
        REQUIRE(++turns < MAX_STEPS, "the tasks never end");
}

void drive_for(int64_t duration_ms, bool with_tasks)
{
    int64_t end = world.now + duration_ms;
    while (world.now < end) {
        run_due_actors();
        if (with_tasks && tasks_step())
            continue;
        int64_t next = scheduler_next_due();
        world.now = MIN(next, end);
    }
    drive_until_quiet();
}

void drive_request(struct process *process, struct request *request)
{
    process_submit(process, request);
    for (drive_until_quiet(); !request->done; drive_until_quiet())
        REQUIRE(tasks_step(), "request %u of process %d is never answered", request->type,
                process->number);
    world_trace("request %u of process %d is answered: %d %s", request->type, process->number,
                request->error.code, request->error.message);
}
