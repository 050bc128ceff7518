#include "server/base/lock.h"

#include "common/base/buffer.h"
#include "server/base/check.h"

struct queued_action {
    void (*action)(void *argument);
    void *argument;
};

static _Thread_local unsigned held_kinds; /* a bit for each enum lock_kind */
static _Thread_local struct buffer queue; /* struct queued_action */

void lock_init(struct lock *lock, enum lock_kind kind)
{
    pthread_mutex_init(&lock->mutex, NULL);
    lock->kind = kind;
}

void lock_destroy(struct lock *lock)
{
    pthread_mutex_destroy(&lock->mutex);
}

void lock_acquire(struct lock *lock)
{
    bool locks_are_taken_in_order = held_kinds >> lock->kind == 0;
    CHECK(locks_are_taken_in_order);
    pthread_mutex_lock(&lock->mutex);
    held_kinds |= 1U << lock->kind;
}

/* Runs and clears the actions that this thread put off until it held no lock. */
static void run_queued_actions(void)
{
    const struct queued_action *actions = (const struct queued_action *)queue.data;
    for (size_t i = 0; i < after_unlock_count(); i++)
        actions[i].action(actions[i].argument);
    buffer_free(&queue);
}

void lock_release(struct lock *lock)
{
    CHECK(held_kinds & 1U << lock->kind);
    held_kinds &= ~(1U << lock->kind);
    pthread_mutex_unlock(&lock->mutex);
    if (!held_kinds && queue.size)
        run_queued_actions();
}

bool thread_holds_any_lock(void)
{
    return held_kinds != 0;
}

void after_unlock(void (*action)(void *argument), void *argument)
{
    struct queued_action *slot = held_kinds ? buffer_extend(&queue, sizeof *slot) : NULL;
    queue.failed = false;
    if (slot)
        *slot = (struct queued_action){action, argument};
    else
        action(argument);
}

size_t after_unlock_count(void)
{
    return queue.size / sizeof(struct queued_action);
}
