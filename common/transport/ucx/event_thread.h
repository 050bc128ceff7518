/* Pauses the one thread on which UCX handles connection events for the whole process.
 *
 * That thread queues an event for a busy UCX worker by the descriptor's number. Before 1.18, UCX
 * leaves it queued when it closes the descriptor, and aborts if another UCX worker has been given
 * the number by the time that the queue is read, at the end of ucp_worker_progress. So Muster lets
 * UCX close sockets only in a pause, and open them only under the lock that each pause holds. */
#ifndef COMMON_TRANSPORT_UCX_EVENT_THREAD_H
#define COMMON_TRANSPORT_UCX_EVENT_THREAD_H

/* Calls `action` while UCX's event thread handles no event, and no other thread holds the lock
 * below. If that thread cannot be paused within a few seconds, calls it all the same. A pause also
 * ends by itself after that long. */
void with_ucx_event_thread_paused(void (*action)(void *), void *argument);

/* Take and release the lock around a call in which UCX starts to watch new descriptors. */
void lock_ucx_descriptors(void);
void unlock_ucx_descriptors(void);

#endif
