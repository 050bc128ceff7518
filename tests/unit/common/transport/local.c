#include <sys/mman.h>
#include <unistd.h>

#include "common/transport/transport.h"
#include "tests/support/c/expect.h"

enum { AGGREGATOR_USER = 4201, WORKER_USER = 4202, OTHER_USER = 4203 };

/* Makes the aggregator's end of a link as `user`. */
static struct link *offer_as(uid_t user)
{
    struct link *link;
    EQUAL(seteuid(user), 0);
    OK(local_transport.offer(&(struct link_params){0}, &link, &error));
    EQUAL(seteuid(0), 0);
    return link;
}

/* Dials the offer as the worker's user, and returns the status. */
static int dial(const void *offer, size_t size)
{
    struct link_params params = {
        .offer = offer, .offer_size = size, .ring_file = memfd_create("ring", MFD_CLOEXEC)};
    struct link *link;
    EQUAL(seteuid(WORKER_USER), 0);
    int status = local_transport.dial(&params, &link, &error);
    EQUAL(seteuid(0), 0);
    if (status == 0)
        local_transport.close(link);
    close(params.ring_file);
    return status;
}

Test(local, the_ring_goes_only_to_the_aggregators_user)
{
    if (geteuid() != 0)
        SKIP("acting as other users needs root");
    struct link *real = offer_as(AGGREGATOR_USER);
    struct link *other = offer_as(OTHER_USER);
    OK(dial(real->offer, real->offer_size));

    /* The aggregator's offer, but with a name at which another user listens. */
    uint8_t offer[64];
    memcpy(offer, real->offer, real->offer_size);
    memcpy(offer, other->offer, sizeof(struct nonce));
    FAILS(dial(offer, real->offer_size), MUSTER_E_UNSUPPORTED, "not that of the aggregator's user");
    FAILS(local_transport.progress(other, &error), MUSTER_E_PROTOCOL, "did not arrive");
    local_transport.close(real);
    local_transport.close(other);
}

Test(local, an_aggregator_that_dies_after_its_offer_is_a_lost_connection)
{
    struct link *link;
    OK(local_transport.offer(&(struct link_params){0}, &link, &error));
    uint8_t offer[64];
    struct link_params params = {.offer = offer, .offer_size = link->offer_size};
    memcpy(offer, link->offer, link->offer_size);
    local_transport.close(link);
    FAILS(local_transport.dial(&params, &link, &error), MUSTER_E_DISCONNECTED, "another host");
}
