#include "server/base/stats.h"

void flow_add(struct flow *flow, uint64_t rows, uint64_t bytes, int64_t now)
{
    /* Each thread was told the time at its own moment, so it can seem to go back. */
    int64_t second = MAX(now / 1000, flow->last_second);
    int64_t passed = second - flow->last_second;
    if (!flow->pushes || passed >= RATE_SECONDS)
        flow->began_at = now;
    for (int64_t i = 0; i < MIN(passed, RATE_SECONDS); i++) {
        flow->recent[(second - i) % RATE_SECONDS].rows = 0;
        flow->recent[(second - i) % RATE_SECONDS].bytes = 0;
    }
    flow->last_second = second;
    flow->recent[second % RATE_SECONDS].rows += rows;
    flow->recent[second % RATE_SECONDS].bytes += bytes;
    flow->pushes++;
    flow->rows += rows;
    flow->bytes += bytes;
}

struct rates flow_rates(const struct flow *flow, int64_t now)
{
    int64_t first_second = MAX(MAX(now / 1000, flow->last_second) - RATE_SECONDS + 1, 0);
    struct rates sum = {0};
    for (int64_t second = first_second; second <= flow->last_second; second++) {
        sum.rows += (double)flow->recent[second % RATE_SECONDS].rows;
        sum.bytes += (double)flow->recent[second % RATE_SECONDS].bytes;
    }
    /* Over less than a second, one push would pass for a torrent. */
    int64_t span_ms = now - MAX(flow->began_at, first_second * 1000);
    double seconds = seconds_of(MAX(span_ms, 1000));
    return (struct rates){sum.rows / seconds, sum.bytes / seconds};
}
