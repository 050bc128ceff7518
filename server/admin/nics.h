/* The aggregator's own RDMA ports, with their counters, as JSON and for Prometheus. */
#ifndef SERVER_ADMIN_NICS_H
#define SERVER_ADMIN_NICS_H

#include "common/base/emit.h"
#include "server/admin/admin.h"

/* Both list, in order of name, every port that the aggregator has had since it started. */

/* Writes the JSON member "nics". */
void nics_emit(struct admin *admin, int64_t now, struct emitter *out);

/* Appends the ports' series in Prometheus's text format, or nothing if there is no port. */
void nics_to_prometheus(struct admin *admin, int64_t now, struct buffer *out);

#endif
