/* Chooses which runs start, and what happens to which rank next. */
#include <stdio.h>

#include "tests/simulation/driver.h"
#include "tests/simulation/launches/launches.h"
#include "tests/simulation/launches/truth.h"
#include "tests/simulation/tasks.h"

enum { MAX_ACTIONS = 120, MAX_RESTARTS = 10 };

struct truth truth;

static bool has_ended(const struct run *run)
{
    for (uint32_t rank = 0; rank < run->world_size; rank++)
        if (run->ranks[rank].stage != ENDED)
            return false;
    return true;
}

static bool has_had_every_rank(const struct run *run)
{
    for (uint32_t rank = 0; rank < run->world_size; rank++)
        if (!run->ranks[rank].process)
            return false;
    return true;
}

/* Starts a run of the same program as `plan`. If nothing identifies it, it can clash with another
 * such run of its size, unless that has succeeded. */
static void start_run(struct run plan)
{
    struct run *run = &truth.runs[truth.run_count++];
    *run =
        (struct run){plan.kind,          "",          plan.world_size,      plan.passes,
                     plan.default_steps, plan.resume, plan.join_timeout_ms, .must_succeed = true};
    run->is_scripted = plan.is_scripted;
    if (run->kind != LAUNCH_UNIDENTIFIED)
        snprintf(run->identity, sizeof run->identity, "run%u", (uint8_t)truth.run_count);
    world_trace("run %td starts: kind %d, %u ranks, %d passes, default steps %d, resume %d",
                run - truth.runs, run->kind, run->world_size, run->passes, run->default_steps,
                run->resume);
    if (run->kind != LAUNCH_UNIDENTIFIED || run->world_size == 1)
        return;
    for (struct run *other = truth.runs; other < run; other++)
        if (other->kind == run->kind && other->world_size == run->world_size &&
            !(has_ended(other) && other->must_succeed))
            run->must_succeed = other->must_succeed = false;
}

static struct run choose_plan(void)
{
    struct run plan = {one_in(3) ? LAUNCH_UNIDENTIFIED : (enum launch_kind)roll(LAUNCH_KINDS)};
    plan.world_size = one_in(2) ? 2 : 1 + (uint32_t)roll(MAX_RUN_RANKS);
    plan.is_scripted = plan.kind == LAUNCH_IDENTIFIED && plan.world_size > 1 && one_in(2);
    plan.passes = 1 + (int)roll(MAX_RUN_PASSES);
    plan.default_steps = one_in(2);
    plan.resume = !plan.default_steps && one_in(3);
    plan.join_timeout_ms = one_in(2) ? LEASE_MS : PATIENT_MS;
    return plan;
}

/* Starts another program, or the same one again: beside its last run, or after killing that. */
static void start_another_run(struct run *last)
{
    if (truth.run_count == MAX_RUNS)
        return;
    bool restarts = one_in(2);
    for (uint32_t rank = 0; restarts && rank < last->world_size; rank++)
        if (rank_kill(last, rank))
            world_count("restarted runs");
    start_run(restarts || one_in(2) ? *last : choose_plan());
    struct run *next = &truth.runs[truth.run_count - 1];
    if (restarts && last->is_scripted && last == next - 1 && has_had_every_rank(last)) {
        memcpy(next->identity, last->identity, sizeof next->identity);
        world_count("runs retried under one identity");
    }
}

/* Does one thing, mostly the next in some rank's program. */
static void act_at_random(struct process *reader, bool has_journal)
{
    static bool (*const mishaps[])(struct run *, uint32_t) = {
        rank_kill, rank_retry, rank_hand_over, rank_hand_over, rank_fork, rank_miss_lease};
    struct run *run = &truth.runs[one_in(2) ? truth.run_count - 1 : roll(truth.run_count)];
    uint32_t rank = (uint32_t)roll(run->world_size);
    if (one_in(has_ended(run) ? 4 : 20))
        start_another_run(run);
    else if (one_in(5))
        mishaps[roll(COUNT_OF(mishaps))](run, rank);
    else if (has_journal && one_in(20) && server_restart_count() < MAX_RESTARTS)
        server_kill();
    else if (one_in(40))
        audit_datasets(reader, false);
    else
        rank_advance(run, rank);
    drive_until_quiet();
}

/* Lets every rank that can run to its end. */
static void finish_runs(void)
{
    for (bool advanced = true; advanced;) {
        advanced = false;
        for (struct run *run = truth.runs; run < truth.runs + truth.run_count; run++)
            for (uint32_t rank = 0; rank < run->world_size; rank++)
                advanced |= rank_advance(run, rank);
    }
    for (const struct run *run = truth.runs; run < truth.runs + truth.run_count; run++)
        if (run->kind == LAUNCH_UNIDENTIFIED && run->world_size > 1 && run->must_succeed)
            world_count("unidentified runs that succeeded");
}

void launches_run(void)
{
    memset(&truth, 0, sizeof truth);
    struct server_options options = {.has_journal = one_in(2)};
    network_start(roll(3));
    tasks_start(0);
    server_start(options);
    struct process *reader = process_start((struct hello){.reader = true});
    start_run(choose_plan());
    for (uint64_t left = roll(MAX_ACTIONS); left > 0; left--)
        act_at_random(reader, options.has_journal);
    finish_runs();
    audit_datasets(reader, true);

    server_stop();
    processes_free();
    network_stop();
}
