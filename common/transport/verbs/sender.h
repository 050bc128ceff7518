/* The worker's end of a verbs link. Each function is the operation of that name in transport.h.
 * The caller closes a link that fails, even in `prepare`, which sets `*out` as soon as there is
 * one. */
#ifndef COMMON_TRANSPORT_VERBS_SENDER_H
#define COMMON_TRANSPORT_VERBS_SENDER_H

#include "common/transport/transport.h"

int verbs_sender_prepare(const struct link_params *params, struct link **out,
                         struct muster_error *error);

int verbs_sender_connect(struct link *link, const struct link_params *params,
                         struct muster_error *error);

int verbs_sender_send(struct link *link, const struct segment *segments, size_t count,
                      size_t *taken, struct muster_error *error);

int verbs_sender_probe_gpu_ring(struct link *link, const struct device_ring *ring, uint64_t seed,
                                struct muster_error *error);

#endif
