/* How one thread asks for a step function to be called soon, on the thread that owns it. */
#ifndef SERVER_BASE_WAKER_H
#define SERVER_BASE_WAKER_H

struct waker {
    void (*wake)(struct waker *waker); /* any thread may call it */
    _Atomic unsigned queued_wakes;     /* by waker_wake, and not yet made */
};

/* Asks the thread that owns the waker to do its work soon, by running the waker's callback: now if
 * this thread holds no lock, and else after its last unlock. */
void waker_wake(struct waker *waker);

/* Waits until no other thread has a call of the waker's callback queued, so that the waker can be
 * freed. Call it with no lock held, after taking the waker out of every place where another thread
 * could find it. */
void waker_await_queued_wakes(struct waker *waker);

#endif
