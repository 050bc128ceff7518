/* Pauses the one thread on which UCX handles connection events for the whole process. */
#ifndef COMMON_TRANSPORT_UCX_EVENT_THREAD_H
#define COMMON_TRANSPORT_UCX_EVENT_THREAD_H

/* Calls `action` while UCX's event thread handles no event. If that thread cannot be paused within
 * a few seconds, calls it all the same. A pause also ends by itself after that long. */
void with_ucx_event_thread_paused(void (*action)(void *), void *argument);

#endif
