#include <time.h>

#include "server/runtime/admin_server/private.h"

/* For each part of time that this thread has held a job's lock, it rests for this many. A shorter
 * rest than the least is saved up, since a sleep costs more than that. */
enum { REST_PARTS = 9, MIN_REST_NS = 1000000, MAX_REST_NS = 999999999 };

struct reply admin_server_answer(struct admin_server *server, const char *target, const char *token,
                                 int socket)
{
    char peer[PEER_TEXT_BYTES];
    format_peer(socket, peer);
    int64_t rest_ns = server->admin.held_ns * REST_PARTS;
    if (rest_ns >= MIN_REST_NS) {
        /* It may have been suspended with the lock, and a health probe will not wait for long. */
        int64_t left_ns = MIN(rest_ns, MAX_REST_NS) - (clock_ms() - server->answered_at) * 1000000;
        if (left_ns > 0)
            nanosleep(&(struct timespec){.tv_nsec = left_ns}, NULL);
        server->admin.held_ns = 0;
    }
    struct reply reply = admin_answer(&server->admin, target, token, peer, clock_ms());
    server->answered_at = clock_ms();
    return reply;
}
