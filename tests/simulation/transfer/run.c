/* Starts a transfer run's job, and strikes it with faults until every rank has ended. The faults
 * stay within what a lease allows, except that one rank may be killed. */
#include "tests/simulation/rails.h"
#include "tests/simulation/scheduler.h"
#include "tests/simulation/server.h"
#include "tests/simulation/tasks.h"
#include "tests/simulation/transfer/job.h"
#include "tests/simulation/transfer/transfer.h"
#include "tests/support/c/memory_disk.h"

enum {
    MAX_RESETS = 12,
    MAX_RESTARTS = 6,
    MAX_PORT_FAULTS = 8,
    MAX_RUN_MS = 500 * 1000,
    MAX_STEPS = 5 * 1000 * 1000
};

struct job_plan plan;

static struct transfer {
    bool has_journal;
    bool has_fabric;
    uint64_t fault_odds;
    uint64_t kill_odds;
    uint64_t disk_fault_odds;
    uint64_t steps;
    int resets;
    int port_faults;
    int restarts;
    int64_t quiet_until;       /* silent faults take long to notice, so they are kept apart */
    int64_t victim_expires_at; /* NEVER if there is no victim, or once its lease is checked */
} run;

static void kill_rank(struct rank *rank)
{
    plan.victim = rank->process->number;
    run.victim_expires_at = world.now + LEASE_MS;
    rank->stage = GONE;
    process_kill(rank->process, one_in(2) ? FAULT_RESET : FAULT_SILENCE);
}

/* A rank whose rows cannot be stored goes no further, so it is the one that is killed. */
static bool disk_fails_for(struct process *process)
{
    if (process->client.hello.reader)
        return false;
    struct rank *rank = &plan.ranks[process->number];
    if (plan.victim >= 0 || rank->stage == GONE || !process->client.uplink.links ||
        !one_in(run.disk_fault_odds))
        return false;
    world_count("disk faults in a push or request");
    kill_rank(rank);
    return true;
}

/* Decides whether a file's sync fails, which happens at most once in a run. */
static bool loses_writes(const char *name)
{
    if (plan.has_lost_write || !one_in(3))
        return false;
    world_count("writes lost at a sync");
    plan.has_lost_write = true;
    for (int i = 0; i < plan.rank_count;
         i++) /* by a restart, which misses the records that were cut */
        plan.ranks[i].process->may_be_refused = true;
    /* A restart cannot tell which rows are in doubt, and goes by their checksums. */
    if (!strstr(name, ".rows") || server_restart_count())
        return true;
    const struct memory_disk *disk = server_disk();
    plan.lost_pass = -1;
    for (const struct memory_file *file = disk->files; file < disk->files + disk->file_count;
         file++)
        plan.lost_pass +=
            file->present && strstr(file->name, ".dataset") && strcmp(file->name, name) < 0;
    server_kill_at_disk_call(0); /* not before the failure is on the disk */
    return true;
}

/* Repairs the fabric, or kills a port that the process uses, and perhaps its control connection. */
static void change_fabric(const struct process *process)
{
    run.port_faults++;
    if (one_in(3)) {
        fabric_repair();
        return;
    }
    fabric_kill_port(process, one_in(2));
    if (world.now >= run.quiet_until && one_in(4)) {
        world_count("control connections that died with a port");
        run.quiet_until = world.now + 2 * (int64_t)LEASE_MS;
        network_break_all(process->number, FAULT_SILENCE);
    }
}

static void inject_fault(void)
{
    struct rank *rank = &plan.ranks[roll((uint64_t)plan.rank_count)];
    struct process *process = rank->process;
    bool linked = process->client.uplink.links > 0;
    if (rank->stage == GONE)
        return;
    if (plan.victim < 0 && linked && one_in(run.kill_odds)) {
        kill_rank(rank);
    } else if (run.has_fabric && linked && run.port_faults < MAX_PORT_FAULTS && one_in(2)) {
        change_fabric(process);
    } else if (run.has_journal && run.restarts < MAX_RESTARTS && one_in(3)) {
        if (one_in(12))
            server_kill();
        else
            server_kill_at_disk_call(1 + roll(11));
    } else if (linked && world.now >= run.quiet_until && one_in(3)) {
        run.quiet_until = world.now + 2 * (int64_t)LEASE_MS;
        network_break_one(process->number, one_in(2) ? FAULT_ONE_SIDED : FAULT_SILENCE);
    } else if (run.resets < MAX_RESETS && (linked || !process->has_had_fault)) {
        run.resets++;
        process->has_had_fault = true;
        network_break_one(process->number, FAULT_RESET);
    }
}

/* The API must by now list the killed rank as gone, or not at all. */
static void check_victim_has_expired(void)
{
    json_t *answer = server_ask("/api/v1/workers");
    const json_t *workers = json_object_get(answer, "workers");
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *worker = json_array_get(workers, i);
        REQUIRE(json_integer_value(json_object_get(worker, "rank")) != plan.victim ||
                    strcmp(json_string_value(json_object_get(worker, "state")), "lost") == 0,
                "a killed rank has outlived its lease");
    }
    json_decref(answer);
    run.victim_expires_at = NEVER;
}

static void advance_clock(void)
{
    if (world.now >= run.victim_expires_at)
        check_victim_has_expired();
    int64_t next = scheduler_next_due();
    for (int i = 0; i < plan.rank_count; i++)
        if (plan.ranks[i].stage == PUSHING && !plan.ranks[i].in_push)
            next = MIN(next, plan.ranks[i].resumes_at);
    REQUIRE(next < MAX_RUN_MS, "the job hangs");
    world.now = MAX(world.now, next);
}

/* The ranks' programs, and after them the pool. */
static bool step_program_or_task(size_t actor)
{
    return actor < (size_t)plan.rank_count ? rank_step(&plan.ranks[actor]) : tasks_step();
}

void transfer_step(void)
{
    REQUIRE(++run.steps < MAX_STEPS, "the job spins");
    if (!scheduler_step(step_program_or_task, (size_t)plan.rank_count + 1)) {
        advance_clock();
        return;
    }
    for (int i = 0; run.has_fabric && i < plan.rank_count; i++)
        fabric_observe(plan.ranks[i].process);
    if (one_in(run.fault_odds))
        inject_fault();
    server_restart_if_killed();
    /* A restart begins every lease again. */
    if (run.restarts != server_restart_count() && plan.victim >= 0)
        run.victim_expires_at = world.now + LEASE_MS;
    run.restarts = server_restart_count();
}

static bool is_any_rank_running(void)
{
    for (int i = 0; i < plan.rank_count; i++)
        if (process_is_running(plan.ranks[i].process))
            return true;
    return false;
}

static void start_job(void)
{
    memset(&plan, 0, sizeof plan);
    plan.flushes = one_in(2);
    plan.victim = plan.lost_pass = -1;
    plan.rank_count = 1 + (int)roll(MAX_RANKS);
    plan.pass_count = 1 + roll(MAX_PASSES);
    for (size_t pass = 0; pass < plan.pass_count; pass++)
        plan.keyed[pass] = one_in(2);
    for (int i = 0; i < plan.rank_count; i++) {
        struct hello hello = {.rank = (uint32_t)i,
                              .world_size = (uint32_t)plan.rank_count,
                              .launch_kind = LAUNCH_IDENTIFIED,
                              .launch = "run"};
        world_random_bytes(&hello.process, sizeof hello.process, NULL);
        plan.ranks[i].process = process_start(hello);
        plan.ranks[i].process->due = (int64_t)roll(300);
        if (run.has_fabric)
            fabric_attach(plan.ranks[i].process);
    }
}

void transfer_run(void)
{
    run = (struct transfer){.victim_expires_at = NEVER};
    run.has_journal = one_in(2);
    run.has_fabric = one_in(3);
    run.fault_odds = (uint64_t)10 << roll(6);
    run.kill_odds = one_in(3) ? 4 : UINT64_MAX;
    run.disk_fault_odds = one_in(3) ? 100 : UINT64_MAX;
    struct server_options options = {run.has_journal, .disk_fails_for = disk_fails_for};
    options.sync_mode = one_in(4) ? SYNC_ALWAYS : one_in(3) ? SYNC_NEVER : SYNC_PERIODIC;
    options.keep = run.has_journal ? roll(2) : 0;
    network_start(roll(20));
    fabric_start();
    tasks_start(0);
    server_start(options);
    server_disk()->loses_writes = one_in(5) ? loses_writes : NULL;
    start_job();

    bool syncs = run.has_journal && options.sync_mode != SYNC_NEVER;
    uint64_t last_answer =
        syncs && one_in(2) ? 1 + roll(1 + roll(8)) : UINT64_MAX; /* before a power cut */
    while (is_any_rank_running() && plan.sync_answers < last_answer)
        transfer_step();
    transfer_check_results();
    server_disk()->loses_writes = NULL; /* the check below is for a disk that has lost none */
    if (syncs && !plan.has_lost_write)
        transfer_check_power_cut();

    server_stop();
    processes_free();
    network_stop();
    for (int i = 0; i < plan.rank_count; i++) {
        request_free(plan.ranks[i].request);
        for (size_t pass = 0; pass < MAX_PASSES; pass++)
            buffer_free(&plan.ranks[i].records[pass].rows_read);
    }
}
