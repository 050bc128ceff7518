/* The choice of NIC. These need the virtual machine's devices: rail0 has the aggregator, rail1 is
 * wired to it, and rxe0 is wired to nothing. */
#include <stdlib.h>

#include "tests/gpu/standin/places.h"
#include "tests/gpu/standin/tensors.h"

static struct muster_stats push_with_nearest_nic(const char *nic)
{
    place_gpu_beside(nic);
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
    push_and_expect_path(worker, "dmabuf");
    return stats_of(worker);
}

static long queue_pairs_on(const char *nic)
{
    char line[128];
    snprintf(line, sizeof line, "rdma resource show qp link %s | grep -c 'type RC'", nic);
    FILE *output = popen(line, "re"); // NOLINT(cert-env33-c): the command is our own
    TRUE(output && fgets(line, sizeof line, output));
    pclose(output);
    return strtol(line, NULL, 10);
}

SERVED(rails, a_link_on_the_nearest_nic_stays, LONG_LEASE)
{
    EQUAL(push_with_nearest_nic("rail0").reconnects, 0);
    EQUAL(queue_pairs_on("rail1/1"), 0);
}

SERVED(rails, a_link_moves_to_the_nearest_nic, LONG_LEASE)
{
    CONTAINS(push_with_nearest_nic("rail1").gpu_notes, "rail1: taken");
    EQUAL(queue_pairs_on("rail1/1"), 1);
}

SERVED(rails, a_link_moves_back_if_the_nearest_nic_has_no_route, "15")
{
    CONTAINS(push_with_nearest_nic("rxe0").gpu_notes, "rxe0: it is the NIC nearest the GPU, but");
}
