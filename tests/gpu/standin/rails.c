/* The choice of NIC. These need the virtual machine's devices: rail0 has the aggregator, rail1 is
 * wired to it, and rxe0 is wired to nothing. */
#include <stdlib.h>

#include "tests/gpu/standin/places.h"
#include "tests/gpu/standin/tensors.h"

/* Has a worker that may use those NICs push from a GPU that is beside `nearest`. */
static struct muster_stats push_beside(const char *nearest, const char *nics, const char *path)
{
    setenv("MUSTER_NICS", "=rail0", 1);
    server_start(LONG_LEASE, 0);
    setenv("MUSTER_NICS", nics, 1);
    place_gpu_beside(nearest);
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
    CONTAINS(stats_of(worker).nic, "rail0");
    push_and_expect_path(worker, path);
    EQUAL(stats_of(worker).failovers, 0);
    return stats_of(worker);
}

static void stop(void)
{
    workers_close_all();
    server_stop();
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

Test(rails, a_link_on_the_nearest_nic_stays)
{
    EQUAL(push_beside("rail0", "rail", "dmabuf").reconnects, 0);
    EQUAL(queue_pairs_on("rail1/1"), 0);
    stop();
}

Test(rails, a_link_moves_to_the_nearest_nic)
{
    CONTAINS(push_beside("rail1", "rail", "dmabuf").nic, "rail1");
    EQUAL(queue_pairs_on("rail1/1"), 1);
    stop();
}

Test(rails, if_the_nearest_nic_reaches_nothing_a_far_one_sends_from_the_host)
{
    struct muster_stats stats = push_beside("rxe0", "rail0,rxe0", "pinned");
    CONTAINS(stats.nic, "rail0");
    CONTAINS(stats.gpu_notes, "rail0 is across the CPU's host bridge (PHB)");
    stop();
}

Test(rails, require_takes_a_far_nic_directly)
{
    setenv("MUSTER_GPUDIRECT", "require", 1);
    CONTAINS(push_beside("rxe0", "rail0", "dmabuf").nic, "rail0");
    stop();
}
