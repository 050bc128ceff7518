/* How one thread asks for a step function to be called soon, on the thread that owns it. */
#ifndef SERVER_BASE_WAKER_H
#define SERVER_BASE_WAKER_H

struct waker {
    void (*wake)(struct waker *waker); /* any thread may call it */
    _Atomic unsigned queued_wakes;     /* by waker_wake, and not yet made */
};

/* Calls the waker's `wake`: now if this thread holds no lock, and else after its last unlock. */
void waker_wake(struct waker *waker);

/* Returns once no thread is about to call `wake`, so that the waker can be freed. Call it with no
 * lock held, after taking the waker out of every place where another thread could find it. */
void waker_await_queued_wakes(struct waker *waker);

#endif
