/* What the two ends of a link tell each other of their queue pairs, and the attributes that follow
 * from it. Nothing here touches a device. */
#ifndef COMMON_TRANSPORT_VERBS_ADDRESS_H
#define COMMON_TRANSPORT_VERBS_ADDRESS_H

#include <infiniband/verbs.h>

#include "common/transport/ports.h"
#include "common/transport/transport.h"

enum {
    NOT_SET = -1,
    MAX_24_BITS = 0xFFFFFF, /* of queue pair numbers and sequence numbers */
    RETRIES = 7,
};

/* The masks for the three calls of ibv_modify_qp. */
enum {
    ATTRIBUTES_FOR_INIT = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
    ATTRIBUTES_FOR_RTR = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                         IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    ATTRIBUTES_FOR_RTS = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                         IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
};

enum fabric { FABRIC_INFINIBAND = 1, FABRIC_ROCE_V1, FABRIC_ROCE_V2 };

/* A port, as the peer is told of it. */
struct port_identity {
    char nic[NIC_NAME_BYTES];
    uint8_t gid[GID_BYTES];
    uint32_t number;
};

/* The worker's request, and the aggregator's offer. */
struct queue_pair_address {
    struct port_identity port;
    uint32_t queue_pair;
    uint32_t first_sequence_number; /* random, so that an earlier link's packets do not fit */
    uint16_t lid;
    uint16_t pkey;
    uint16_t fabric;       /* enum fabric */
    uint16_t mtu;          /* enum ibv_mtu */
    int16_t traffic_class; /* or NOT_SET, to take the peer's */
    int16_t service_level; /* likewise */
};

_Static_assert(sizeof(struct queue_pair_address) == 104, "wire layout changed");

/* This side's half of a connection. */
struct local_end {
    struct queue_pair_address address;
    uint8_t gid_index;
    uint16_t pkey_index;
    bool partition_is_set; /* by the settings, so the peer's is not taken */
    bool peer_may_follow;  /* it has yet to see this address, and may move to its partition */
    uint8_t timeout;
};

/* The exponent of a queue pair's acknowledgement timeout under these settings. */
uint8_t ack_timeout(const struct rdma_settings *settings);

/* Describes this side, but for its MTU, queue pair number and first sequence number. */
struct local_end local_end_of(const struct rdma_port *port, const struct rdma_settings *settings);

/* Reads entry `index` of a port's table of partition keys. Returns false past its end. */
typedef bool pkey_reader(void *context, uint16_t index, uint16_t *pkey);

/* Moves an end that was given no partition into the peer's, `wanted`, if its port is a member. */
void follow_partition(struct local_end *own, uint16_t wanted, pkey_reader *read, void *context);

/* Copies the peer's address out of its request or offer. Fails unless every field is in range. */
int address_parse(const void *bytes, size_t size, struct queue_pair_address *out,
                  struct muster_error *error);

/* Fills in the attributes for all three states, but for `qp_state`. Fails, with
 * MUSTER_E_DISCONNECTED, if the addresses show that the two cannot reach each other. */
int address_attributes(const struct local_end *own, const struct queue_pair_address *peer,
                       struct ibv_qp_attr *out, struct muster_error *error);

/* Names a port in text that is fit for any log or page, whatever the peer has sent. */
struct link_port port_identity_text(const struct port_identity *identity);

#endif
