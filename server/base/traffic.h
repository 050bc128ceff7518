/* Counts pushes, and gives their recent rate, with no timer and no lock. */
#ifndef SERVER_BASE_TRAFFIC_H
#define SERVER_BASE_TRAFFIC_H

#include "common/base/base.h"

enum { RATE_SECONDS = 5 };

struct traffic {
    uint64_t pushes, rows, bytes;
};

/* All zeros is a new one. The totals are exact. Threads that add at the turn of a second may put a
 * push in the neighbouring second, which only a rate shows. */
struct traffic_meter {
    _Atomic uint64_t pushes, rows, bytes;
    _Atomic int64_t began_at; /* after the last pause that was longer than RATE_SECONDS */
    _Atomic int64_t last_second;
    struct {
        _Atomic uint64_t rows, bytes;
    } before[RATE_SECONDS]; /* the totals before each recent second, modulo their number */
};

struct traffic_reading {
    struct traffic total;
    double rows_per_second, bytes_per_second; /* over the last RATE_SECONDS */
};

/* Counts pushes, rows and bytes that were stored at `now`. */
void traffic_meter_add(struct traffic_meter *meter, struct traffic traffic, int64_t now);
/* The meter's totals, and its rates over the last few seconds. */
struct traffic_reading traffic_meter_read(const struct traffic_meter *meter, int64_t now);

#endif
