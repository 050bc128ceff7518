/* Chooses a lifecycle run's scenario and actions, and checks the aggregator after each action. */
#include "tests/simulation/driver.h"
#include "tests/simulation/lifecycle/actions.h"
#include "tests/simulation/lifecycle/lifecycle.h"
#include "tests/simulation/lifecycle/listing.h"
#include "tests/simulation/lifecycle/queries.h"
#include "tests/simulation/tasks.h"

enum { MIN_ACTIONS = 20, MAX_ACTIONS = 160, MAX_ACTION_MS = 1000 };

struct scenario scenario;

/* One in so many actions is followed by all of the pool's work. The rest leave tasks pending. */
static uint64_t pool_odds;

static bool act_idle(void)
{
    idle_to_next_period(one_in(pool_odds));
    return true;
}

/* Most runs have a bit of everything. The others dwell on what an even mix seldom reaches. */
enum theme { EVERYTHING, PROMISES, EVICTIONS, LATE_RANKS, THEMES };

static const struct {
    bool (*act)(void);
    uint64_t weights[THEMES];
} actions[] = {
    {act_launch, {2, 0, 1, 1}},
    {act_start_rank, {11, 11, 11, 2}},
    {act_start_rank_and_open, {4, 2, 2, 14}},
    {act_start_reader, {1, 1, 0, 0}},
    {act_leave, {2, 0, 0, 8}},
    {act_kill, {1, 0, 0, 1}},
    {act_idle, {3, 0, 0, 10}},
    {act_open, {40, 30, 50, 30}},
    {act_attach, {5, 3, 3, 4}},
    {act_push, {25, 15, 25, 10}},
    {act_expect, {2, 0, 0, 0}},
    {act_promise, {6, 40, 2, 3}},
    {act_finish, {25, 25, 40, 30}},
    {act_abort, {2, 0, 1, 2}},
    {act_publish, {15, 8, 15, 5}},
    {act_release, {12, 6, 12, 6}},
    {act_remove, {2, 0, 0, 0}},
    {act_wait, {20, 30, 5, 20}},
    {act_ask_for_resumed, {3, 3, 2, 2}},
    {act_read, {12, 8, 2, 4}},
    {act_eval, {3, 1, 0, 0}},
    {act_restart, {4, 10, 1, 5}},
    {act_damage_rows, {2, 0, 0, 0}},
    {act_damage_records, {2, 0, 0, 0}},
    {act_damage_evicted_rows, {6, 0, 20, 0}},
};

/* This run's weight for each action, and their sum. */
static uint64_t weights[COUNT_OF(actions)];
static uint64_t total_weight;

/* Each run also favours a few actions at random. */
static void choose_weights(enum theme theme)
{
    total_weight = 0;
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        weights[i] = actions[i].weights[theme] * (one_in(5) ? 4 : 1);
        total_weight += weights[i];
    }
}

/* Returns false if the action that was drawn is not possible. */
static bool act_at_random(void)
{
    if (world.now - model.period_began_at > MAX_PERIOD_MS - MAX_ACTION_MS)
        return act_idle();
    size_t chosen = 0;
    for (uint64_t left = roll(total_weight); left >= weights[chosen]; chosen++)
        left -= weights[chosen];
    return actions[chosen].act();
}

/* The tick is not left to its own time, so that the aggregator keeps step with the model. */
static void tick(void)
{
    drive_until_quiet();
    server_wake_ticker();
    drive_until_quiet();
}

/* Retention spares a dataset that a task is working on, so all tasks must end for it. */
static void bring_up_to_date(void)
{
    drive_until_quiet();
    restart_conclude();
    tick();
    model_review(model.period);
    queries_note_model();
    if (model_apply_retention()) {
        queries_note_model();
        drive_until_tasks_end();
        tick();
    }
}

static void let_pool_work(bool to_the_end)
{
    do {
        if (to_the_end)
            drive_until_tasks_end();
        else if (one_in(2))
            tasks_step();
        drive_until_quiet();
    } while (queries_check());
}

/* What the model could not foresee is kept apart. Without a journal, whether --keep drops a
 * dataset's rows depends on which builds have failed, and on the order of removals. A restart in a
 * request, or damage, changes when a dataset is found to have closed, which --retain counts from.
 */
static void choose_scenario(void)
{
    struct server_options *options = &model.options;
    enum theme theme = one_in(2) ? EVERYTHING : (enum theme)(PROMISES + roll(THEMES - PROMISES));
    options->has_journal = theme != EVERYTHING || one_in(2);
    options->keep = theme == EVICTIONS ? 1 : roll(3);
    bool drops_rows = options->drops_rows = options->keep && !options->has_journal && !one_in(3);
    options->retain_ms = theme == EVERYTHING && !drops_rows && one_in(3) ? RETAIN_MS : 0;
    scenario = (struct scenario){0};
    scenario.may_damage = theme == EVICTIONS || (!options->retain_ms && one_in(2));
    scenario.kills_in_requests = !options->retain_ms && !scenario.may_damage;
    pool_odds = (uint64_t)1 << roll(5);
    tasks_start(!drops_rows && !one_in(3) ? 2 + roll(4) : 0);
    choose_weights(theme);
}

void lifecycle_run(void)
{
    memset(&model, 0, sizeof model);
    choose_scenario();
    world_trace("journal %d, keep %d, retain %d", model.options.has_journal,
                (int)model.options.keep, model.options.retain_ms != 0);
    network_start(roll(3));
    server_start(model.options);
    drive_for(1, false); /* a client takes a request that was sent at time 0 as never sent */
    act_launch();

    for (uint64_t left = MIN_ACTIONS + roll(MAX_ACTIONS - MIN_ACTIONS); left > 0; left--) {
        while (!act_at_random())
            continue;
        if (tasks_have_suspended_one())
            world_count("actions during a task");
        bring_up_to_date();
        let_pool_work(one_in(pool_odds));
        if (one_in(12))
            listing_check();
    }
    let_pool_work(true);
    listing_check();

    for (size_t i = 0; i < model.worker_count; i++)
        queries_cancel(&model.workers[i]);
    server_stop();
    processes_free();
    network_stop();
}
