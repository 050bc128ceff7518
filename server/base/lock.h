/* The aggregator's three kinds of lock, and the work that is put off until they are released.
 * docs/architecture.md says what each guards. Other mutexes are leaves: none of these is taken
 * while one of those is held. */
#ifndef SERVER_BASE_LOCK_H
#define SERVER_BASE_LOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* A thread takes locks in this order, and never holds two of one kind. */
enum lock_kind { LOCK_REGISTRY, LOCK_JOB, LOCK_ROWS };

struct lock {
    pthread_mutex_t mutex;
    enum lock_kind kind;
};

void lock_init(struct lock *lock, enum lock_kind kind);
void lock_destroy(struct lock *lock);

/* Takes the lock. To rule out deadlock, it aborts unless this thread takes its locks in the order
 * registry, job, rows, with at most one of each kind. */
void lock_acquire(struct lock *lock);

/* Releases the lock. If that was the thread's last lock, runs the actions that after_unlock has
 * queued. */
void lock_release(struct lock *lock);

bool thread_holds_any_lock(void);

/* Calls `action(argument)` on this thread once it holds no `struct lock`. Actions run in the order
 * in which they were queued. One runs at once if no lock is held, or if there is no memory to queue
 * it, so it must not take a `struct lock` itself. */
void after_unlock(void (*action)(void *argument), void *argument);

/* How many actions this thread has put off until it holds no lock, and has yet to run. */
size_t after_unlock_count(void);

#endif
