/* Hosts with RDMA NICs and GPUs, laid out in the mock sysfs as the kernel lays them out. Once one
 * of these functions has given an interface an address, getifaddrs lists only such addresses. */
#ifndef TESTS_UNIT_COMMON_TRANSPORT_MOCK_NODE_H
#define TESTS_UNIT_COMMON_TRANSPORT_MOCK_NODE_H

#include <stdbool.h>

#include "tests/unit/common/transport/mock_sysfs.h"

enum { MOCK_GPUS = 8 };

/* The PCI addresses of mock_node_create's GPUs, as CUDA writes them. */
extern const char *const mock_gpus[MOCK_GPUS];

enum mock_fabric { MOCK_INFINIBAND, MOCK_ROCE };

/* Creates the mock sysfs with a training node in it, and returns its path. Each of two sockets has
 * two trees of switches, and each tree two switches with a GPU and a NIC on each. So mlx5_N is PIX
 * from GPU N, PXB from GPU N^1, PHB from the socket's other GPUs, and SYS from the rest.
 * - InfiniBand: mlx5_0 to mlx5_7 have LID 16+N, the keys 0xffff and 0x8001, and ibN with no
 * address.
 * - RoCE: they have 10.N.0.`host`/24 on the VLAN ethN.100, as GID 5.
 * Storage is on mlx5_bond_0, a RoCE bond on the first socket, with 172.16.0.`host`/16 on bond0, as
 * GID 3. mlx5_10 has no cable. The login network is eno1, with 192.0.2.`host`/24. */
const char *mock_node_create(enum mock_fabric fabric, int host);

/* Adds a PCI device. `place` is its path below devices/, and ends in its address. */
void mock_add_pci_device(const char *place, int numa_node);

/* Adds a NIC with one active port, an empty table of GIDs and its file in /dev/infiniband. `place`
 * is that of its PCI device, or NULL for a software NIC. */
void mock_add_nic(const char *nic, const char *place, const char *link_layer);

/* Writes the file `name` in the directory of the NIC's first port. */
void mock_port_write(const char *nic, const char *name, const char *text);

/* Gives the NIC's first port the RoCE v1 GID of an IP address at `index`, and the v2 one after it.
 */
void mock_add_gids(const char *nic, int index, const char *ip, const char *interface);

/* Gives an interface of this network namespace an IP address. */
void mock_add_address(const char *interface, const char *ip, int prefix_bits);

/* Adds an IPoIB interface to the NIC's first port, in the partition `pkey`, such as "0xffff". */
void mock_add_ipoib(const char *nic, const char *interface, const char *pkey);

/* Removes the NIC's file from /dev/infiniband, as in a container that was not given it. */
void mock_withhold_device(const char *nic);

#endif
