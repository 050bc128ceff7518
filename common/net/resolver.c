#include "common/net/resolver.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* Every rank of a job may be asking the same name server. */
enum { LOOKUP_INTERVAL_MS = 1000 };

/* One DNS lookup, shared by the resolver and a thread. getaddrinfo cannot be cancelled, so the
 * thread is detached, and whichever of the two finishes with the lookup last frees it. */
struct lookup {
    atomic_bool
        released_once; /* the resolver or the thread is done; setting it releases the rest */
    char text[ADDRESS_TEXT_BYTES];
    const char *source;
    int status;
    struct sockets found;
    struct muster_error failure;
};

/* Drops one of the two references to a DNS lookup, which the resolver and the lookup's thread hold.
 * The second call frees it. */
static void release_lookup(struct lookup *lookup)
{
    if (atomic_exchange(&lookup->released_once, true))
        free(lookup);
}

/* The body of a lookup's thread: resolves the host names, which may block, stores the outcome in
 * the lookup, and gives up the thread's share of it. */
static void *run_lookup(void *argument)
{
    struct lookup *lookup = argument;
    lookup->status = sockets_init(&lookup->found, lookup->text, lookup->source, &lookup->failure);
    release_lookup(lookup);
    return NULL;
}

/* Starts to resolve the aggregator's host names on a new thread, and sets when the next lookup may
 * start. A failure to start goes in `resolver->failure`. The thread inherits the progress thread's
 * signal mask, so it takes none of the program's signals. */
static void start_lookup(struct resolver *resolver)
{
    resolver->next_lookup_at = clock_ms() + LOOKUP_INTERVAL_MS;
    struct lookup *lookup = calloc(1, sizeof *lookup);
    pthread_t thread;
    if (lookup) {
        snprintf(lookup->text, sizeof lookup->text, "%s", resolver->text);
        lookup->source = resolver->source;
    }
    if (!lookup || pthread_create(&thread, NULL, run_lookup, lookup) != 0) {
        error_set_not_started(&resolver->failure, "cannot start a thread to look it up");
        free(lookup);
        return;
    }
    pthread_detach(thread);
    resolver->lookup = lookup;
}

/* If the background lookup has finished, copies its addresses or its failure to the resolver, and
 * frees it. After a failed lookup, the addresses from an earlier one stay in use. */
static void collect_lookup(struct resolver *resolver)
{
    struct lookup *lookup = resolver->lookup;
    if (!lookup || !atomic_load(&lookup->released_once))
        return;
    if (lookup->status == 0)
        resolver->sockets = lookup->found;
    else
        resolver->failure = lookup->failure;
    free(lookup);
    resolver->lookup = NULL;
}

/* Starts a non-blocking TCP connection to one of the aggregator's addresses, which successive
 * values of `route` pick in turn. Once all have been tried, it looks the host names up again in the
 * background, and it fails while no address is known. Repeating a `route` gives the same address,
 * since a data connection has to go where its control connection went. */
static int resolver_connect(struct network *network, uint32_t route, const struct token *token,
                            struct stream **out, struct muster_error *error)
{
    struct resolver *resolver = CONTAINER_OF(network, struct resolver, network);
    struct sockets *sockets = &resolver->sockets;
    if (resolver->has_names && route - resolver->first_route >= sockets->address_count) {
        resolver->first_route = route;
        collect_lookup(resolver);
        if (!resolver->lookup && clock_ms() >= resolver->next_lookup_at)
            start_lookup(resolver);
    }
    if (sockets->address_count == 0)
        return FAIL(error, MUSTER_E_DISCONNECTED, "%s", resolver->failure.message);
    return sockets_connect(sockets, route - resolver->first_route, token, out, error);
}

int resolver_init(struct resolver *resolver, const char *address, const char *source,
                  struct muster_error *error)
{
    *resolver = (struct resolver){.text = address, .source = source};
    TRY(sockets_init_numeric(&resolver->sockets, address, source, error));
    resolver->has_names = resolver->sockets.address_count == 0;
    resolver->network.connect = resolver_connect;
    error_set(&resolver->failure, MUSTER_E_DISCONNECTED, "the name server has not answered");
    return 0;
}

void resolver_free(struct resolver *resolver)
{
    if (resolver->lookup)
        release_lookup(resolver->lookup);
    resolver->lookup = NULL;
}
