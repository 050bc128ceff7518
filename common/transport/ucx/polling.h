/* How often a UCX worker on AWS EFA is run. UCX has no events there, for sends or for receives. Its
 * descriptor stays silent although arming it succeeds, so a timer has to take its place. */
#ifndef COMMON_TRANSPORT_UCX_POLLING_H
#define COMMON_TRANSPORT_UCX_POLLING_H

#include <stdbool.h>

#include "common/base/base.h"

enum { MIN_POLL_NS = 10 * 1000, IDLE_POLL_NS = 10 * 1000 * 1000 };

/* The time until the next poll of a UCX worker that has had nothing to do for `quiet_ns`. While an
 * event is expected, it is noticed at most an eighth later than it came. */
static inline int64_t poll_delay_ns(bool expects_event, int64_t quiet_ns)
{
    return expects_event ? MIN(MAX(quiet_ns / 8, MIN_POLL_NS), IDLE_POLL_NS) : IDLE_POLL_NS;
}

#endif
