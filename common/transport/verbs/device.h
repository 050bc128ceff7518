/* The RDMA devices that a process's links share, and their asynchronous events. Any thread may call
 * these functions. */
#ifndef COMMON_TRANSPORT_VERBS_DEVICE_H
#define COMMON_TRANSPORT_VERBS_DEVICE_H

#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "common/base/error.h"

/* One link's interest in the events of its device, port, queue pair and completion queue. */
struct device_watch {
    struct ibv_qp *queue_pair; /* NULL while it does not watch */
    int port;
    int epoll; /* the link's */
    int wake;  /* an eventfd in that set; -1 to wake the link by flushing its queue pair */

    _Atomic(const char *) failure; /* the first event that has broken the link */
    /* Only one of a device's links has the events' descriptor in its epoll set, and reads for all,
     * since Linux lets a descriptor into at most 500 nested sets. */
    atomic_bool is_reader;
    struct device_watch *prev, *next;
};

/* Reports errno for a verbs call, as a failure of this pair of ports unless no other could do
 * better. */
int fail_on_device(const char *what, struct muster_error *error);

/* Prepares libibverbs for forks. Call it before any verbs object is made. */
void devices_init(void);

/* Gives the open device of that name. It stays open until the process ends, since opening is slow.
 * A forked child opens its own. */
int device_open(const char *nic, struct ibv_context **out, struct muster_error *error);

/* Starts to watch, with the first four members set. Events from before the call do not count. */
int device_watch_start(struct device_watch *watch, struct muster_error *error);

/* Reads and acknowledges the device's events. Each link that one breaks gets its `failure`, and is
 * woken. */
void device_watch_read_events(struct device_watch *watch);

/* Call it before the queue pair is destroyed or the descriptors are closed. Does nothing to a watch
 * that has not started. */
void device_watch_stop(struct device_watch *watch);

#endif
