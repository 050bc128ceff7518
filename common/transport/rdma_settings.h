/* Which RDMA ports a process may use, and how. Each setting is a MUSTER_ variable, or else NCCL's.
 *
 * A bad MUSTER_ variable is refused. NCCL's never are, since jobs inherit them on hosts that they
 * were not written for: they are read as NCCL reads them, and at worst leave no port usable. */
#ifndef COMMON_TRANSPORT_RDMA_SETTINGS_H
#define COMMON_TRANSPORT_RDMA_SETTINGS_H

#include "common/transport/nic_filter.h"
#include "common/transport/topology.h"

/* The partition key's bit for full membership. The other bits name the partition. */
enum { PKEY_FULL_MEMBER = 0x8000 };

/* Whether two partition keys name the same partition. */
static inline bool same_partition(long pkey, long other)
{
    return (pkey | PKEY_FULL_MEMBER) == (other | PKEY_FULL_MEMBER);
}

struct rdma_number {
    const char *source; /* the variable that set it, or NULL */
    int value;          /* 0 if none did */
};

/* All zeros is the defaults. */
struct rdma_settings {
    struct nic_filter nics;
    const char *nics_source;          /* the variable that set it, or NULL */
    struct rdma_number traffic_class; /* 0 to 255 */
    struct rdma_number service_level; /* 0 to 15 */
    struct rdma_number timeout;       /* 0 to 31: a queue pair's, 4.096 us times 2 to this power */
    struct rdma_number gid_index;     /* for RoCE ports */
    struct rdma_number partition;     /* an index into each port's table of keys, or a key */
    bool partition_is_key;
    bool prefers_ipv6;                  /* among a RoCE port's GIDs */
    bool force_rdma_cm;                 /* on InfiniBand and RoCE too */
    struct rdma_number gpudirect_level; /* an enum distance: the farthest that may go direct */
};

/* Muster's variables for these settings, ending in NULL. */
extern const char *const rdma_variables[];

/* Reads the settings from the environment and NCCL's files. It does not look at this host's ports:
 * ports_check does. */
int rdma_settings_load(struct rdma_settings *out, struct muster_error *error);

/* Whether a setting's `source` is one of Muster's own variables. It may be NULL. */
bool rdma_source_is_own(const char *source);

/* The farthest that a NIC may be from a GPU whose memory it reads. */
enum distance rdma_gpudirect_level(const struct rdma_settings *settings);

/* Whether a NIC at that distance from a GPU should read its memory. An unknown distance passes
 * unless the level is LOC, and leaves the decision to the test write. */
bool rdma_may_go_direct(const struct rdma_settings *settings, enum distance distance);

#endif
