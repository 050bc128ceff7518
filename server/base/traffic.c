#include "server/base/traffic.h"

#include <stdatomic.h>

/* Makes `second` the traffic meter's current second. For each second that has begun since the last
 * update it saves the running totals, from which recent rates are worked out. Does nothing if the
 * meter has reached `second` already, or another thread is advancing it. */
static void advance_to_second(struct traffic_meter *meter, int64_t second, int64_t now)
{
    int64_t last_second = meter->last_second;
    /* Each thread was told the time at its own moment, so it can seem to go back. */
    if (second <= last_second ||
        !atomic_compare_exchange_strong(&meter->last_second, &last_second, second))
        return;
    if (second - last_second >= RATE_SECONDS)
        meter->began_at = now;
    for (int64_t i = 0; i < MIN(second - last_second, RATE_SECONDS); i++) {
        meter->before[(second - i) % RATE_SECONDS].rows = meter->rows;
        meter->before[(second - i) % RATE_SECONDS].bytes = meter->bytes;
    }
}

void traffic_meter_add(struct traffic_meter *meter, struct traffic traffic, int64_t now)
{
    advance_to_second(meter, now / 1000, now);
    if (atomic_fetch_add(&meter->pushes, traffic.pushes) == 0)
        meter->began_at = now;
    meter->rows += traffic.rows;
    meter->bytes += traffic.bytes;
}

struct traffic_reading traffic_meter_read(const struct traffic_meter *meter, int64_t now)
{
    int64_t last_second = meter->last_second;
    int64_t first_second = MAX(MAX(now / 1000, last_second) - RATE_SECONDS + 1, 0);
    /* These are read before the totals, so that they cannot be the larger. */
    uint64_t rows_before = meter->before[first_second % RATE_SECONDS].rows;
    uint64_t bytes_before = meter->before[first_second % RATE_SECONDS].bytes;
    struct traffic_reading reading = {{meter->pushes, meter->rows, meter->bytes}};
    if (first_second > last_second)
        return reading;
    /* Over less than a second, a single push would give a misleadingly high rate. */
    int64_t began_at = meter->began_at;
    int64_t span_ms = now - MAX(began_at, first_second * 1000);
    double seconds = seconds_of(MAX(span_ms, 1000));
    reading.rows_per_second = (double)(reading.total.rows - rows_before) / seconds;
    reading.bytes_per_second = (double)(reading.total.bytes - bytes_before) / seconds;
    return reading;
}
