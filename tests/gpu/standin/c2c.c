/* How a dma-buf is mapped on a host whose GPUs reach the CPU by NVLink-C2C as well as by PCIe. */
#include "tests/gpu/standin/places.h"
#include "tests/gpu/standin/tcp_nic.h"
#include "tests/gpu/standin/tensors.h"

/* Pushes by the dmabuf path over the NIC "used", and returns whether that asked for the mapping
 * through PCIe. `beside` names the NIC under the GPU's switch, or is NULL if no place is known. */
static bool asks_for_pcie(const char *beside)
{
    static const struct tcp_nic nic = {"used"};
    place_gpu_beside(beside);
    tcp_nic_choose(&nic);
    size_t before = standin.pcie_requests;
    muster_worker *worker =
        connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB, .gpudirect = "require"));
    push_and_expect_path(worker, "dmabuf");
    SAME_TEXT(stats_of(worker).gpu_notes, "");
    OK(try_close(worker));
    return standin.pcie_requests > before;
}

SERVED(c2c, the_mapping_is_by_pcie_unless_the_nic_is_behind_the_gpus_own_cpu, LONG_LEASE)
{
    standin.version = 12080;
    TRUE(!asks_for_pcie("used"));
    standin.has_c2c = true;
    TRUE(asks_for_pcie("used"));
    TRUE(!asks_for_pcie("other") && !asks_for_pcie(NULL));
    standin.cannot_map_by_pcie = true;
    TRUE(asks_for_pcie("used"));
}

SERVED(c2c, an_older_driver_is_not_asked, LONG_LEASE)
{
    standin.has_c2c = true;
    TRUE(!asks_for_pcie("used"));
}
