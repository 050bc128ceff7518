/* What the aggregator counts. Each series is declared here alone: the struct, /metrics and the JSON
 * totals all come from this list, and a test holds docs/monitoring.md to it. */
#ifndef SERVER_BASE_STATS_H
#define SERVER_BASE_STATS_H

#include "common/base/base.h"

/* The aggregator keeps the counters. The rest are worked out when someone asks. Prometheus is not
 * given rates, which it derives from counters. */
enum series_kind { SERIES_COUNTER, SERIES_GAUGE, SERIES_RATE };

#define EACH_SERIES(X)                                                                             \
    X(COUNTER, pushes, "Pushes stored.")                                                           \
    X(COUNTER, rows_received, "Rows stored, before duplicates are removed.")                       \
    X(COUNTER, received_bytes, "Bytes of those pushes.")                                           \
    X(COUNTER, duplicates, "Copies of rows removed when datasets were assembled.")                 \
    X(COUNTER, conflicts, "Duplicates that differed, with nothing to excuse it.")                  \
    X(COUNTER, datasets_sealed, "Datasets assembled and found complete.")                          \
    X(COUNTER, datasets_failed,                                                                    \
      "Datasets found incomplete or unsound, or that could not be assembled.")                     \
    X(COUNTER, metrics_failed, "Built-in metrics that ended in an error.")                         \
    X(COUNTER, assembly_seconds, "Time spent assembling datasets.")                                \
    X(COUNTER, metric_seconds, "Time spent computing their built-in metrics.")                     \
    X(COUNTER, ranks_lost, "Times that a rank left a dataset unfinished, or had a push refused.")  \
    X(COUNTER, workers_lost, "Workers given up after a lease, or for breaking the protocol.")      \
    X(COUNTER, connections_refused, "Connections turned away before they had logged in.")          \
    X(COUNTER, old_secret_uses,                                                                    \
      "Times that a token of a secret that no longer signs was accepted.")                         \
    X(COUNTER, reconnects, "Connections and links that workers have replaced.")                    \
    X(COUNTER, failovers, "Failed links replaced over other ports or another transport.")          \
    X(COUNTER, stalls, "Times that a push found its worker's ring full.")                          \
    X(COUNTER, stalled_seconds, "Time that pushes spent waiting for room.")                        \
    X(GAUGE, ready, "1, or 0 while it recovers or drains.")                                        \
    X(GAUGE, start_time_seconds, "When the aggregator started, since 1970.")                       \
    X(GAUGE, jobs, "Jobs that the aggregator remembers.")                                          \
    X(GAUGE, workers, "Ranks' workers that are connected.")                                        \
    X(GAUGE, workers_disconnected,                                                                 \
      "Workers that have lost their connection, and whose lease has not ended.")                   \
    X(GAUGE, readers, "Connected clients that hold no rank.")                                      \
    X(GAUGE, datasets, "Datasets kept, with or without their rows.")                               \
    X(GAUGE, datasets_open, "Datasets that ranks may yet add to.")                                 \
    X(GAUGE, datasets_scoring, "Datasets whose result or promised metrics are being computed.")    \
    X(GAUGE, straggler_wait_seconds,                                                               \
      "The longest that any open dataset has waited since its first rank finished.")               \
    X(GAUGE, stored_bytes, "Rows kept, in memory or on disk.")                                     \
    X(GAUGE, memory_used_bytes, "Memory that counts against --memory.")                            \
    X(GAUGE, memory_budget_bytes, "What --memory allows.")                                         \
    X(GAUGE, memory_resident_bytes, "The whole process's resident memory, with mapped files.")     \
    X(GAUGE, pinned_bytes, "Memory pinned for workers' windows.")                                  \
    X(GAUGE, pinned_budget_bytes, "How much may be pinned before windows shrink to their least.")  \
    X(GAUGE, disk_used_bytes, "Rows in the journal, or spilled.")                                  \
    X(GAUGE, disk_free_bytes, "Room left where the journal or spill is.")                          \
    X(GAUGE, disk_size_bytes, "The size of that file system.")                                     \
    X(RATE, rows_per_second, "Rows stored, over the last 5 seconds.")                              \
    X(RATE, bytes_per_second, "Bytes stored, over the last 5 seconds.")

/* Doubles, as in Prometheus. They count exactly up to 8 PiB. */
struct stats {
#define DECLARE(kind, name, help) double name;
    EACH_SERIES(DECLARE)
#undef DECLARE
};

/* The series that the aggregator adds to as it goes, from any thread and with no lock. */
struct counters {
#define DECLARE_COUNTER(name) _Atomic double(name);
#define DECLARE_GAUGE(name)
#define DECLARE_RATE(name)
#define DECLARE(kind, name, help) DECLARE_##kind(name)
    EACH_SERIES(DECLARE)
#undef DECLARE
};

/* Adds to a counter atomically. */
void counter_add(_Atomic double *counter, double amount);

/* Returns statistics that hold the counters' current values, with every gauge and rate at zero. */
struct stats counters_read(const struct counters *counters);

/* Adds each of the series in `part` to the same in `sum`. */
void stats_add(struct stats *sum, const struct stats *part);

#endif
