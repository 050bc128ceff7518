#include "tests/simulation/tasks.h"

#include <ucontext.h>

#include "common/compute/budget.h"
#include "common/compute/pool.h"
#include "server/base/lock.h"

enum { MAX_TASKS = 256, STACK_BYTES = 1 << 20 };

enum shortage { NO_SHORTAGE, NO_MEMORY, NO_DISK };

static struct {
    struct pool *pool;
    struct task *queue[MAX_TASKS];
    size_t count;
    uint64_t failure_odds;
    uint64_t starved_count;
    enum shortage shortage; /* of the turn that is under way */
} tasks;

/* The one task at a time that runs on a stack of its own, so that it can be suspended. */
static struct {
    struct task *task; /* NULL once it has ended */
    bool running;
    bool starved;
    uint64_t points_until_yield;
    ucontext_t own, caller;
} coroutine;

static _Alignas(16) uint8_t stack[STACK_BYTES];

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __real_pool_for(struct pool *pool, size_t count, loop_body *body, void *context,
                    struct muster_error *error);

void __real_pool_submit(struct pool *pool, struct task *task);

int __wrap_pool_for(struct pool *pool, size_t count, loop_body *body, void *context,
                    struct muster_error *error)
{
    tasks_yield_point();
    return __real_pool_for(pool, count, body, context, error);
}

void __wrap_pool_submit(struct pool *pool, struct task *task)
{
    if (pool != tasks.pool) {
        __real_pool_submit(pool, task);
        return;
    }
    REQUIRE(tasks.count < MAX_TASKS, "tasks are being submitted without end");
    tasks.queue[tasks.count++] = task;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

void tasks_take_over(struct pool *pool)
{
    tasks.pool = pool;
}

void tasks_start(uint64_t failure_odds)
{
    tasks.failure_odds = failure_odds;
    tasks.starved_count = 0;
}

void tasks_yield_point(void)
{
    REQUIRE(!thread_holds_any_lock(), "slow work is being done under a lock");
    if (coroutine.running && coroutine.points_until_yield-- == 0)
        swapcontext(&coroutine.own, &coroutine.caller);
}

static void run_coroutine(void)
{
    coroutine.task->run(coroutine.task);
    coroutine.task = NULL;
}

static void prepare_coroutine(struct task *task)
{
    coroutine.task = task;
    coroutine.starved = false;
    getcontext(&coroutine.own);
    coroutine.own.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    coroutine.own.uc_link = &coroutine.caller;
    makecontext(&coroutine.own, run_coroutine, 0);
}

static void resume_coroutine(void)
{
    coroutine.points_until_yield = roll(3);
    coroutine.starved |= tasks.shortage != NO_SHORTAGE;
    coroutine.running = true;
    swapcontext(&coroutine.caller, &coroutine.own);
    coroutine.running = false;
    tasks.starved_count += !coroutine.task && coroutine.starved;
}

/* Takes a task from the queue. It ends in this turn unless it becomes the coroutine. */
static void begin_task(size_t index)
{
    struct task *task = tasks.queue[index];
    tasks.queue[index] = tasks.queue[--tasks.count];
    if (!coroutine.task && one_in(2)) {
        prepare_coroutine(task);
        resume_coroutine();
    } else {
        task->run(task);
        tasks.starved_count += tasks.shortage != NO_SHORTAGE;
    }
}

bool tasks_step(void)
{
    if (tasks_are_idle())
        return false;
    if (tasks.failure_odds && one_in(tasks.failure_odds))
        tasks.shortage = one_in(2) ? NO_MEMORY : NO_DISK;
    if (tasks.shortage == NO_MEMORY)
        budget_set_limit(0);
    size_t index = roll(tasks.count + (coroutine.task != NULL));
    if (index < tasks.count)
        begin_task(index);
    else
        resume_coroutine();
    world_trace("a task had a turn, with shortage %d; %zu are queued and %d suspended",
                tasks.shortage, tasks.count, coroutine.task != NULL);
    budget_set_limit(SIZE_MAX / 2);
    tasks.shortage = NO_SHORTAGE;
    return true;
}

bool tasks_are_idle(void)
{
    return !tasks.count && !coroutine.task;
}

bool tasks_have_suspended_one(void)
{
    return coroutine.task != NULL;
}

uint64_t tasks_starved_count(void)
{
    return tasks.starved_count;
}

bool tasks_deny_disk(void)
{
    return tasks.shortage == NO_DISK;
}
