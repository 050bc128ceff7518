#include "common/transport/verbs/address.h"

#include <arpa/inet.h>
#include <stdio.h>

enum {
    /* 4.096 us * 2^18, about a second a try, rides out many workers converging on one port. */
    DEFAULT_ACK_TIMEOUT = 18,
    RNR_WAIT_640_US = 12,
    MAX_SERVICE_LEVEL = 15,
    FIRST_MULTICAST_LID = 0xC000,
};

uint8_t ack_timeout(const struct rdma_settings *settings)
{
    return settings->timeout.source ? (uint8_t)settings->timeout.value : DEFAULT_ACK_TIMEOUT;
}

static int16_t value_if_set(struct rdma_number number)
{
    return (int16_t)(number.source ? number.value : NOT_SET);
}

struct local_end local_end_of(const struct rdma_port *port, const struct rdma_settings *settings)
{
    enum fabric roce = port->roce_v2 ? FABRIC_ROCE_V2 : FABRIC_ROCE_V1;
    struct local_end end = {
        .address = {.port.number = (uint32_t)port->number,
                    .lid = port->lid,
                    .pkey = port->pkey,
                    .fabric = port->kind == PORT_INFINIBAND ? FABRIC_INFINIBAND : roce,
                    .traffic_class = value_if_set(settings->traffic_class),
                    .service_level = value_if_set(settings->service_level)},
        .gid_index = (uint8_t)port->gid_index,
        .pkey_index = (uint16_t)port->pkey_index,
        .partition_is_set = settings->partition.source != NULL,
        .timeout = ack_timeout(settings),
    };
    snprintf(end.address.port.nic, sizeof end.address.port.nic, "%s", port->nic);
    memcpy(end.address.port.gid, port->gid, GID_BYTES);
    return end;
}

void follow_partition(struct local_end *own, uint16_t wanted, pkey_reader *read, void *context)
{
    if (own->partition_is_set || own->address.fabric != FABRIC_INFINIBAND ||
        same_partition(own->address.pkey, wanted) || same_partition(wanted, 0))
        return;
    uint16_t pkey;
    for (uint16_t index = 0; read(context, index, &pkey); index++) {
        if (!same_partition(pkey, wanted))
            continue;
        own->address.pkey = pkey;
        own->pkey_index = index;
        if (pkey & PKEY_FULL_MEMBER)
            return;
    }
}

/* Whether the GID is an IPv4 address, as RoCE writes one. */
static bool is_ipv4(const uint8_t gid[static GID_BYTES])
{
    static const uint8_t prefix[12] = {[10] = 0xFF, 0xFF};
    return memcmp(gid, prefix, sizeof prefix) == 0;
}

/* Whether the address is that of one port, and not of none or of a group. */
static bool is_unicast(const struct queue_pair_address *address)
{
    static const uint8_t none[GID_BYTES];
    const uint8_t *gid = address->port.gid;
    if (gid[0] == 0xFF || memcmp(gid, none, GID_BYTES) == 0)
        return false;
    if (address->fabric == FABRIC_INFINIBAND)
        return address->lid != 0 && address->lid < FIRST_MULTICAST_LID;
    return !is_ipv4(gid) || (gid[12] & 0xF0) != 0xE0;
}

int address_parse(const void *bytes, size_t size, struct queue_pair_address *out,
                  struct muster_error *error)
{
    if (size == sizeof *out)
        memcpy(out, bytes, size);
    /* Queue pairs 0 and 1 are those of the fabric's management, and the last stands for a group. */
    if (size != sizeof *out || out->queue_pair <= 1 || out->queue_pair >= MAX_24_BITS ||
        out->first_sequence_number > MAX_24_BITS || out->fabric < FABRIC_INFINIBAND ||
        out->fabric > FABRIC_ROCE_V2 || out->mtu < IBV_MTU_256 || out->mtu > IBV_MTU_4096 ||
        out->traffic_class < NOT_SET || out->traffic_class > UINT8_MAX ||
        out->service_level < NOT_SET || out->service_level > MAX_SERVICE_LEVEL || !is_unicast(out))
        return FAIL(error, MUSTER_E_PROTOCOL, "the peer's queue pair has a malformed address");
    return 0;
}

static const char *fabric_name(const struct queue_pair_address *address)
{
    if (address->fabric == FABRIC_ROCE_V2)
        return is_ipv4(address->port.gid) ? "RoCE v2 over IPv4" : "RoCE v2 over IPv6";
    return address->fabric == FABRIC_ROCE_V1 ? "RoCE v1" : "InfiniBand";
}

static int check_reach(const struct local_end *end, const struct queue_pair_address *peer,
                       struct muster_error *error)
{
    const struct queue_pair_address *own = &end->address;
    if (strcmp(fabric_name(own), fabric_name(peer)) != 0)
        return FAIL(error, MUSTER_E_DISCONNECTED, "this port uses %s, and the peer's %s",
                    fabric_name(own), fabric_name(peer));
    if (own->fabric != FABRIC_INFINIBAND || end->peer_may_follow)
        return 0;
    if (!same_partition(own->pkey, peer->pkey) || !((own->pkey | peer->pkey) & PKEY_FULL_MEMBER))
        return FAIL(error, MUSTER_E_DISCONNECTED,
                    "partition keys 0x%04x and 0x%04x cannot talk; set MUSTER_IB_PKEY at both ends "
                    "to one partition, of which one end is a full member",
                    own->pkey, peer->pkey);
    return 0;
}

/* The LID that leads to the peer. Where routers join InfiniBand subnets, bytes 6 and 7 of a GID
 * number its subnet, and bytes 4 and 5 hold the LID by which other subnets reach it. */
static uint16_t destination_lid(const struct queue_pair_address *own,
                                const struct queue_pair_address *peer)
{
    const uint8_t *gid = peer->port.gid;
    uint16_t floating_lid = (uint16_t)(gid[4] << 8 | gid[5]);
    return floating_lid && memcmp(own->port.gid + 6, gid + 6, 2) != 0 ? floating_lid : peer->lid;
}

/* An aggregator is often started without the job's variables, and its acknowledgements belong in
 * the same class as the data. */
static uint8_t own_or_peers(int16_t own, int16_t peers)
{
    return (uint8_t)(own != NOT_SET ? own : MAX(peers, 0));
}

int address_attributes(const struct local_end *own, const struct queue_pair_address *peer,
                       struct ibv_qp_attr *out, struct muster_error *error)
{
    const struct queue_pair_address *address = &own->address;
    TRY(check_reach(own, peer, error));
    *out = (struct ibv_qp_attr){
        .port_num = (uint8_t)address->port.number,
        .pkey_index = own->pkey_index,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .path_mtu = MIN(address->mtu, peer->mtu),
        .dest_qp_num = peer->queue_pair,
        .rq_psn = peer->first_sequence_number,
        .sq_psn = address->first_sequence_number,
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = RNR_WAIT_640_US,
        .timeout = own->timeout,
        .retry_cnt = RETRIES,
        .rnr_retry = RETRIES,
        /* The global header goes on InfiniBand too. Separate rails reuse LIDs, so on a wrong rail a
         * stranger's port gets the packet, and it is the GID that makes that port drop it. */
        .ah_attr = {.is_global = 1,
                    .port_num = (uint8_t)address->port.number,
                    .dlid = peer->fabric == FABRIC_INFINIBAND ? destination_lid(address, peer) : 0,
                    .sl = own_or_peers(address->service_level, peer->service_level),
                    .grh = {.sgid_index = own->gid_index,
                            .hop_limit = UINT8_MAX,
                            .traffic_class =
                                own_or_peers(address->traffic_class, peer->traffic_class)}},
    };
    memcpy(out->ah_attr.grh.dgid.raw, peer->port.gid, GID_BYTES);
    return 0;
}

struct link_port port_identity_text(const struct port_identity *identity)
{
    struct link_port text = {.number = (uint8_t)identity->number};
    for (size_t i = 0; i < sizeof text.nic - 1 && identity->nic[i]; i++) {
        text.nic[i] = identity->nic[i];
        if (text.nic[i] <= ' ' || text.nic[i] > '~' || strchr("\"'\\<>&", text.nic[i]))
            text.nic[i] = '?';
    }
    inet_ntop(AF_INET6, identity->gid, text.gid, sizeof text.gid);
    return text;
}
