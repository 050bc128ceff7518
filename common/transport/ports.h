/* This host's RDMA ports as sysfs tells of them, and which of them verbs may use.
 *
 * In each function `sysfs` is normally "/sys", and "dev" lies beside it. Each call reads the ports
 * afresh, which takes some milliseconds. */
#ifndef COMMON_TRANSPORT_PORTS_H
#define COMMON_TRANSPORT_PORTS_H

#include "common/net/sockets.h"
#include "common/transport/rdma_settings.h"

enum { MAX_RDMA_PORTS = 64, GID_BYTES = 16 };

enum port_kind { PORT_INFINIBAND, PORT_ROCE, PORT_IWARP, PORT_OTHER /* such as EFA */ };

/* Why verbs cannot use a port: the first of these that holds. */
enum port_obstacle {
    PORT_USABLE,
    PORT_EXCLUDED,     /* by the NIC filter */
    PORT_NO_DEVICE,    /* this process has not been given its file in /dev/infiniband */
    PORT_DOWN,         /* in any state but ACTIVE */
    PORT_NOT_VERBS,    /* it has no reliable connections */
    PORT_NO_PARTITION, /* it is not in the partition that the settings name */
    PORT_NO_GID,       /* it has none, or none at the index that the settings name */
    PORT_NO_ADDRESS,   /* it connects by rdma_cm, and has no IP address */
};

struct rdma_port {
    char nic[NIC_NAME_BYTES];
    int number;
    char state[32];      /* "ACTIVE", "DOWN"... */
    char link_layer[32]; /* "InfiniBand" or "Ethernet"; EFA has neither */
    enum port_kind kind;
    uint32_t rate_gbps;
    enum port_obstacle obstacle;
    bool uses_rdma_cm; /* it is iWARP, or the settings say so */

    /* The rest is not read for a port that is excluded or not active. */
    bool roce_v2;
    uint16_t lid; /* 0 but on InfiniBand */
    uint16_t pkey;
    int pkey_index;
    int gid_index;
    uint8_t gid[GID_BYTES];      /* InfiniBand: the subnet prefix and GUID. RoCE: an IP address */
    char interface[IF_NAMESIZE]; /* that of the GID or of IPoIB, or "" */
    int prefix_bits;             /* of the subnet of `address`, within its own family */
    struct address address;      /* this host's on it, never link-local; of size 0 if none */
};

/* Lists all ports in order of name, and returns how many there are. Of a RoCE port's GIDs it takes
 * an IP address of this network namespace before any other, RoCE v2 before v1, IPv4 before IPv6,
 * and then the address `preferred`: this end's on the control connection, or NULL. */
size_t ports_list(const char *sysfs, const struct rdma_settings *settings,
                  const struct address *preferred, struct rdma_port out[static MAX_RDMA_PORTS]);

/* As ports_list, but only the ports with no obstacle. If there are none it fails, and says why. */
int ports_usable(const char *sysfs, const struct rdma_settings *settings,
                 const struct address *preferred, struct rdma_port out[static MAX_RDMA_PORTS],
                 size_t *count, struct muster_error *error);

/* Fails, with the choices that exist, if a MUSTER_ variable names a NIC, a partition or a GID that
 * this host does not have. */
int ports_check(const char *sysfs, const struct rdma_settings *settings,
                struct muster_error *error);

/* Lists the IP addresses of that family, or of either for AF_UNSPEC, on the active ports that the
 * settings allow: one for each of a port's interfaces, such as VLANs and IPoIB partitions. Every
 * port's first comes before any port's second. Returns how many it stored. */
size_t ports_addresses(const char *sysfs, const struct rdma_settings *settings, int family,
                       struct address *out, size_t capacity);

/* Why a port cannot be used, as a phrase that follows its name, and what to do about it. */
struct obstacle_text {
    char cause[128];
    const char *cure;
};

/* Explains the obstacle of a port that has one. */
struct obstacle_text port_explain(const struct rdma_port *port,
                                  const struct rdma_settings *settings);

/* Whether the port's link is up, and can carry traffic. */
bool port_is_active(const struct rdma_port *port);

#endif
