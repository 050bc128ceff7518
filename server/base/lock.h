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

/* Takes the lock. Aborts if this thread holds a lock of the same kind or a later one. */
void lock_acquire(struct lock *lock);

/* Releases the lock. If that was the thread's last lock, runs the actions that after_unlock has
 * queued. */
void lock_release(struct lock *lock);

bool thread_holds_any_lock(void);

/* Runs `action` on this thread once it holds no lock, in the order of these calls. It runs at once
 * if no lock is held, or if there is no memory to queue it, so it must take none of these locks. */
void after_unlock(void (*action)(void *argument), void *argument);

/* How many actions this thread has queued with after_unlock. */
size_t after_unlock_count(void);

#endif
