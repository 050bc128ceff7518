/* The local transport, for a worker on the aggregator's host. The aggregator maps the worker's
 * ring, and reads the stream straight from it. A Unix socket carries the ring's descriptor, and
 * then commits: the positions up to which the ring is written. The socket's system calls are also
 * what orders the worker's writes to the ring before the aggregator's reads. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/transport/transport.h"

enum { COMMITS_PER_ROUND = 64 };

/* Where the aggregator listens, and as which user. */
struct offer {
    struct nonce name;
    uid_t user;
};

/* The worker's first message, which comes with the ring's descriptor. */
struct greeting {
    struct nonce ticket;
    uint64_t ring_size;
};

/* The arguments of sendmsg or recvmsg for a greeting and one file descriptor. */
struct fd_message {
    struct msghdr header;
    struct iovec body;
    _Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(int))];
};

enum local_state { SENDING, LISTENING, ACCEPTED, RECEIVING };

struct local_link {
    struct link link;
    enum local_state state;
    struct nonce ticket;
    struct offer offer;
    uint8_t *ring;
    size_t ring_size;
    uint64_t committed;
    uint64_t consumed;
};

/* The local_link that embeds this link. */
static struct local_link *local_link_of(struct link *link)
{
    return CONTAINER_OF(link, struct local_link, link);
}

/* Closes the link's Unix socket and touches nothing else, as a forked child must. */
static void local_forget(struct link *link)
{
    if (link->fd >= 0)
        close(link->fd);
    link->fd = -1;
}

/* Closes a same-host connection: unmaps the worker's ring buffer, closes the socket and frees the
 * link. */
static void local_close(struct link *link)
{
    struct local_link *local = local_link_of(link);
    if (local->ring)
        munmap(local->ring, local->ring_size);
    local_forget(link);
    free(local);
}

/* The address of the Unix socket with this random name. It is in the abstract namespace, so there
 * is no file to leave behind. */
static struct sockaddr_un unix_socket_address(const struct nonce *name)
{
    struct sockaddr_un address = {AF_UNIX, "\0muster"};
    memcpy(address.sun_path + sizeof "muster", name, sizeof *name);
    return address;
}

/* Sets up the msghdr in `fd_message` for sendmsg or recvmsg, with `greeting` as its body and room
 * for one file descriptor. */
static void fd_message_init(struct fd_message *fd_message, struct greeting *greeting)
{
    memset(fd_message, 0, sizeof *fd_message);
    fd_message->body = (struct iovec){greeting, sizeof *greeting};
    fd_message->header = (struct msghdr){.msg_iov = &fd_message->body,
                                         .msg_iovlen = 1,
                                         .msg_control = fd_message->rights,
                                         .msg_controllen = CMSG_LEN(sizeof(int))};
}

/* On the aggregator: listens on a Unix socket with a random name, and records that name in the
 * link, to be sent to the worker. */
static int start_listening(struct local_link *local, const struct link_params *params,
                           struct muster_error *error)
{
    (void)params;
    TRY(random_bytes(&local->offer.name, sizeof local->offer.name, error));
    local->offer.user = geteuid();
    struct sockaddr_un address = unix_socket_address(&local->offer.name);
    if (bind(local->link.fd, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(local->link.fd, 1) != 0)
        return FAIL_ERRNO(error, "cannot listen on a Unix socket");
    local->state = LISTENING;
    local->link.offer = &local->offer;
    local->link.offer_size = sizeof local->offer;
    return 0;
}

/* On the worker: connects to the Unix socket that the aggregator named, and sends it the memfd of
 * the worker's ring buffer, with the secret ticket that proves who the worker is. */
static int send_ring(struct local_link *local, const struct link_params *params,
                     struct muster_error *error)
{
    struct offer offer;
    if (params->offer_size != sizeof offer)
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed offer");
    memcpy(&offer, params->offer, sizeof offer);
    struct sockaddr_un address = unix_socket_address(&offer.name);
    /* The aggregator may also have died since its offer, so the code is one that is retried. */
    if (connect(local->link.fd, (struct sockaddr *)&address, sizeof address) != 0)
        return FAIL(error, MUSTER_E_DISCONNECTED,
                    "the aggregator is on another host, or in another network namespace");
    /* Any user can see the name, and take it once it is free, or on another host. */
    struct ucred peer;
    if (getsockopt(local->link.fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) !=
            0 ||
        (peer.uid != offer.user && peer.uid != geteuid()))
        return FAIL(error, MUSTER_E_UNSUPPORTED,
                    "the Unix socket is not that of the aggregator's user, or a user namespace "
                    "hides who that is; allow tcp too, in MUSTER_TRANSPORT and --transports");

    struct greeting greeting = {params->ticket, params->ring_size};
    struct fd_message fd_message;
    fd_message_init(&fd_message, &greeting);
    struct cmsghdr *rights = (struct cmsghdr *)fd_message.rights;
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &params->ring_file, sizeof(int));
    if (sendmsg(local->link.fd, &fd_message.header, MSG_NOSIGNAL) < 0)
        return FAIL_ERRNO(error, "cannot pass the ring to the aggregator");
    return 0;
}

/* Makes one end of a same-host connection between a worker and the aggregator, with a new Unix
 * socket, and calls `start` to listen or connect. If that fails, it frees everything. */
static int
local_new(const struct link_params *params, struct link **out, struct muster_error *error,
          int (*start)(struct local_link *, const struct link_params *, struct muster_error *))
{
    struct local_link *local = malloc(sizeof *local);
    if (!local)
        return FAIL_MEMORY(error);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    *local = (struct local_link){
        .link = {&local_transport, .fd = fd, .events = POLLIN, .finished = params->position},
        .ticket = params->ticket,
        .committed = params->position,
        .consumed = params->position,
    };
    int status = fd < 0 ? FAIL_ERRNO(error, "cannot make a socket") : start(local, params, error);
    if (status == 0)
        *out = &local->link;
    else
        local_close(&local->link);
    return status;
}

/* Makes the aggregator's end of a same-host connection, which listens for the worker on a Unix
 * socket. */
static int local_offer(const struct link_params *params, struct link **out,
                       struct muster_error *error)
{
    return local_new(params, out, error, start_listening);
}

/* Makes the worker's end of a same-host connection, and passes the aggregator the descriptor of the
 * worker's ring buffer. */
static int local_dial(const struct link_params *params, struct link **out,
                      struct muster_error *error)
{
    return local_new(params, out, error, send_ring);
}

/* If the worker has connected, replaces the listening socket with that connection. */
static int accept_worker(struct local_link *local, struct muster_error *error)
{
    int fd = accept4(local->link.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return errno == EAGAIN ? 0 : FAIL_ERRNO(error, "cannot accept on a Unix socket");
    close(local->link.fd);
    local->link.fd = fd;
    local->state = ACCEPTED;
    return 0;
}

/* Maps the worker's ring buffer read-only, after checking that `file` is a sealed memfd of at least
 * `size` bytes, and marks the connection as established. */
static int map_ring(struct local_link *local, int file, size_t size, struct muster_error *error)
{
    /* Without the seal, the worker could shrink the file and make our reads fault. */
    int seals = fcntl(file, F_GET_SEALS);
    struct stat status;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(file, &status) != 0 ||
        size < MIN_RING_BYTES || size > MAX_RING_BYTES || size != floor_power_of_two(size) ||
        (size_t)status.st_size < size)
        return FAIL(error, MUSTER_E_PROTOCOL, "the ring is not a sealed memfd of the stated size");
    void *ring = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    if (ring == MAP_FAILED)
        return FAIL_ERRNO(error, "cannot map the ring");
    local->ring = ring;
    local->ring_size = size;
    local->state = RECEIVING;
    local->link.established = true;
    return 0;
}

/* If the worker's first message has arrived on the Unix socket, checks the secret ticket in it, and
 * maps the worker's ring buffer from the descriptor that comes with it. */
static int receive_ring(struct local_link *local, struct muster_error *error)
{
    struct greeting greeting;
    struct fd_message fd_message;
    fd_message_init(&fd_message, &greeting);
    ssize_t size = recvmsg(local->link.fd, &fd_message.header, MSG_CMSG_CLOEXEC);
    if (size < 0)
        return errno == EAGAIN ? 0 : FAIL_ERRNO(error, "cannot receive the ring");
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&fd_message.header);
    if (!rights || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len != CMSG_LEN(sizeof(int)))
        return FAIL(error, MUSTER_E_PROTOCOL, "the ring's descriptor did not arrive");
    int file;
    memcpy(&file, CMSG_DATA(rights), sizeof file);
    int status = size == sizeof greeting && nonce_equal(&greeting.ticket, &local->ticket)
                     ? map_ring(local, file, greeting.ring_size, error)
                     : FAIL(error, MUSTER_E_DENIED, "wrong ticket");
    close(file);
    return status;
}

/* Reads the worker's notices of how far it has written its shared ring buffer, and records the
 * latest position. Fails on a hang-up or a bad position. The worker's end gets no such notices, but
 * calls this too, to notice a hang-up. */
static int receive_commits(struct local_link *local, struct muster_error *error)
{
    for (int i = 0; i < COMMITS_PER_ROUND; i++) {
        uint64_t position;
        ssize_t size = recv(local->link.fd, &position, sizeof position, 0);
        if (size < 0 && errno == EAGAIN)
            break;
        if (size <= 0)
            return FAIL(error, MUSTER_E_DISCONNECTED, "the local link was closed");
        if (size != sizeof position || position < local->committed ||
            position - local->consumed > local->ring_size)
            return FAIL(error, MUSTER_E_PROTOCOL, "a commit lies outside the ring");
        local->committed = position;
    }
    return 0;
}

/* Handles what has arrived on a same-host connection's socket, without blocking: accepts the
 * worker, maps its ring buffer, and then learns how far that is written. Fails on a hang-up. */
static int local_progress(struct link *link, struct muster_error *error)
{
    struct local_link *local = local_link_of(link);
    if (local->state == LISTENING)
        TRY(accept_worker(local, error));
    if (local->state == ACCEPTED)
        TRY(receive_ring(local, error));
    if (local->state == RECEIVING || local->state == SENDING)
        TRY(receive_commits(local, error));
    return 0;
}

/* Tells the aggregator that the segments, which lie in the shared ring buffer, are ready to read.
 * It sends only the position at which they end. `*taken` is all of their bytes, or 0 if the socket
 * is full. */
static int local_send(struct link *link, const struct segment *segments, size_t count,
                      size_t *taken, struct muster_error *error)
{
    uint64_t position = link->finished;
    for (size_t i = 0; i < count; i++)
        position += segments[i].size;
    bool sent = send(link->fd, &position, sizeof position, MSG_NOSIGNAL) >= 0;
    if (!sent && errno != EAGAIN)
        return FAIL(error, MUSTER_E_DISCONNECTED, "the local link was closed");
    link->events = sent ? POLLIN : POLLIN | POLLOUT;
    *taken = sent ? position - link->finished : 0;
    link->finished += *taken;
    return 0;
}

/* On the aggregator: copies up to `size` unread bytes out of the worker's shared ring buffer, and
 * sets `*count` to how many, perhaps 0. */
static int local_receive(struct link *link, void *bytes, size_t size, size_t *count,
                         struct muster_error *error)
{
    (void)error;
    struct local_link *local = local_link_of(link);
    *count = MIN(size, local->committed - local->consumed);
    circular_read(bytes, local->ring, local->ring_size, local->consumed, *count);
    local->consumed += *count;
    return 0;
}

const struct transport local_transport = {
    .name = "local",
    .offer = local_offer,
    .dial = local_dial,
    .progress = local_progress,
    .send = local_send,
    .receive = local_receive,
    .forget = local_forget,
    .close = local_close,
};
