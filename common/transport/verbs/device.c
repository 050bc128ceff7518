#include "common/transport/verbs/device.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/list.h"
#include "common/transport/ports.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_context *open_devices[MAX_RDMA_PORTS]; /* NULL marks a free place */
static struct device_watch *watches;                     /* of all devices */

/* A child cannot use its parent's devices, and would keep their queue pairs and pinned memory alive
 * after the parent has ended. */
static void forget_devices(void)
{
    pthread_mutex_init(&lock, NULL);
    watches = NULL;
    for (size_t i = 0; i < COUNT_OF(open_devices); i++) {
        if (open_devices[i]) {
            close(open_devices[i]->async_fd);
            close(open_devices[i]->cmd_fd);
        }
        open_devices[i] = NULL;
    }
}

static bool are_forks_safe(void)
{
#ifdef HAVE_IBV_IS_FORK_INITIALIZED
    return ibv_is_fork_initialized() != IBV_FORK_DISABLED;
#else
    return false;
#endif
}

static void prepare_for_forks(void)
{
    /* Before Linux 5.12, copy-on-write can take a page from under the NIC. Muster's own buffers are
     * not inherited, and this does the same for the queues that libibverbs allocates. It fails if
     * another library has already registered memory without it, which nothing here can mend. */
    if (!are_forks_safe())
        (void)ibv_fork_init();
    pthread_atfork(NULL, NULL, forget_devices);
}

void devices_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_forks);
}

/* What the event means for the watching link, if it breaks that link, or else NULL. */
static const char *failure_for(const struct device_watch *watch,
                               const struct ibv_async_event *event)
{
    bool is_own_queue_pair = event->element.qp == watch->queue_pair;
    switch (event->event_type) {
    case IBV_EVENT_DEVICE_FATAL:
        return "the NIC has failed, or was removed";
    case IBV_EVENT_PORT_ERR:
        return event->element.port_num == watch->port ? "the port went down" : NULL;
    case IBV_EVENT_LID_CHANGE:
        return event->element.port_num == watch->port ? "the port was given another LID" : NULL;
    case IBV_EVENT_CQ_ERR:
        return event->element.cq == watch->queue_pair->send_cq ? "the completion queue overflowed"
                                                               : NULL;
    case IBV_EVENT_QP_FATAL:
        return is_own_queue_pair ? "the queue pair had a fatal error" : NULL;
    case IBV_EVENT_QP_REQ_ERR:
        return is_own_queue_pair ? "the peer sent an invalid request" : NULL;
    case IBV_EVENT_QP_ACCESS_ERR:
        return is_own_queue_pair ? "the peer wrote outside its window" : NULL;
    default:
        return NULL;
    }
}

/* Breaks the links that the event concerns. A device that has failed is opened anew by the next
 * link. The old one is not closed, since its links may still be using it. */
static void deliver_event(struct ibv_context *device, const struct ibv_async_event *event)
{
    for (struct device_watch *watch = watches; watch; watch = watch->next) {
        if (watch->queue_pair->context != device || watch->failure)
            continue;
        watch->failure = failure_for(watch, event);
        if (watch->failure && watch->wake >= 0)
            eventfd_write(watch->wake, 1);
        else if (watch->failure)
            ibv_modify_qp(watch->queue_pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                          IBV_QP_STATE);
    }
    for (size_t i = 0; i < COUNT_OF(open_devices); i++)
        if (open_devices[i] == device && event->event_type == IBV_EVENT_DEVICE_FATAL)
            open_devices[i] = NULL;
}

/* Needs the lock. */
static void read_events(struct ibv_context *device)
{
    struct ibv_async_event event;
    while (ibv_get_async_event(device, &event) == 0) {
        deliver_event(device, &event);
        ibv_ack_async_event(&event);
    }
    if (errno == EIO)
        deliver_event(device, &(struct ibv_async_event){.event_type = IBV_EVENT_DEVICE_FATAL});
}

static void make_events_nonblocking(struct ibv_context *device)
{
    fcntl(device->async_fd, F_SETFL, O_NONBLOCK);
}

/* Returns NULL, and sets errno, if it cannot be opened. */
static struct ibv_context *open_by_name(const char *nic)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    if (!devices)
        return NULL;
    struct ibv_device **found = devices;
    while (*found && strcmp(ibv_get_device_name(*found), nic) != 0)
        found++;
    struct ibv_context *device = *found ? ibv_open_device(*found) : NULL;
    int cause = *found ? errno : ENODEV;
    ibv_free_device_list(devices);
    if (device)
        make_events_nonblocking(device);
    errno = cause;
    return device;
}

/* As open_by_name, but only if it is not open yet. Needs the lock. */
static struct ibv_context *find_or_open(const char *nic)
{
    struct ibv_context **free_place = NULL;
    for (struct ibv_context **at = open_devices; at < open_devices + MAX_RDMA_PORTS; at++) {
        if (*at && strcmp(ibv_get_device_name((*at)->device), nic) == 0) {
            read_events(*at); /* it may have failed while it had no link */
            if (*at)
                return *at;
        }
        if (!*at)
            free_place = at;
    }
    errno = ENOSPC;
    return free_place ? *free_place = open_by_name(nic) : NULL;
}

int device_open(const char *nic, struct ibv_context **out, struct muster_error *error)
{
    pthread_mutex_lock(&lock);
    *out = find_or_open(nic);
    pthread_mutex_unlock(&lock);
    return *out ? 0 : fail_on_device("cannot open the NIC", error);
}

/* Makes the device's first link the reader of its events, unless it is. Needs the lock. */
static int choose_reader(const struct ibv_context *device)
{
    struct device_watch *first = watches;
    while (first && first->queue_pair->context != device)
        first = first->next;
    if (!first || first->is_reader)
        return 0;
    first->is_reader = true;
    struct epoll_event interest = {.events = EPOLLIN};
    return epoll_ctl(first->epoll, EPOLL_CTL_ADD, device->async_fd, &interest);
}

int device_watch_start(struct device_watch *watch, struct muster_error *error)
{
    struct ibv_context *device = watch->queue_pair->context;
    make_events_nonblocking(device); /* librdmacm may have opened it */
    pthread_mutex_lock(&lock);
    read_events(device);
    DOUBLY_APPEND(watches, watch);
    int status = choose_reader(device) ? FAIL_ERRNO(error, "cannot watch the NIC's events") : 0;
    pthread_mutex_unlock(&lock);
    return status;
}

void device_watch_read_events(struct device_watch *watch)
{
    pthread_mutex_lock(&lock);
    read_events(watch->queue_pair->context);
    pthread_mutex_unlock(&lock);
}

void device_watch_stop(struct device_watch *watch)
{
    if (!watch->queue_pair)
        return;
    struct ibv_context *device = watch->queue_pair->context;
    pthread_mutex_lock(&lock);
    DOUBLY_REMOVE(watches, watch);
    if (watch->is_reader) {
        epoll_ctl(watch->epoll, EPOLL_CTL_DEL, device->async_fd, NULL);
        (void)choose_reader(device); /* without one, links still fail by their timeouts */
    }
    pthread_mutex_unlock(&lock);
    *watch = (struct device_watch){0};
}

int fail_on_device(const char *what, struct muster_error *error)
{
    if (errno == EMFILE || errno == ENFILE)
        return FAIL_ERRNO(error, "%s", what);
    char text[ERRNO_TEXT_BYTES];
    return FAIL(error, MUSTER_E_DISCONNECTED, "%s: %s", what, errno_explain(errno, text));
}
