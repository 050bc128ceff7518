#include "server/base/stats.h"

#include <stdatomic.h>

void counter_add(_Atomic double *counter, double amount)
{
    double value = *counter;
    while (!atomic_compare_exchange_weak(counter, &value, value + amount))
        continue;
}

struct stats counters_read(const struct counters *counters)
{
#define READ_COUNTER(name) .name = counters->name,
#define READ_GAUGE(name)
#define READ_RATE(name)
#define READ(kind, name, help) READ_##kind(name)
    return (struct stats){EACH_SERIES(READ)};
}

void stats_add(struct stats *sum, const struct stats *part)
{
#define ADD(kind, name, help) sum->name += part->name;
    EACH_SERIES(ADD)
}
