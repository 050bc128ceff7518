/* The aggregator's end of a verbs link. Each function is the operation of that name in transport.h.
 * The caller closes a link that fails, even in `offer`, which sets `*out` as soon as there is one.
 */
#ifndef COMMON_TRANSPORT_VERBS_RECEIVER_H
#define COMMON_TRANSPORT_VERBS_RECEIVER_H

#include "common/transport/transport.h"

int verbs_receiver_offer(const struct link_params *params, struct link **out,
                         struct muster_error *error);

int verbs_receiver_receive(struct link *link, void *bytes, size_t size, size_t *count,
                           struct muster_error *error);

#endif
