/* The layouts of the public structs in release 0.1.0, which every libworker.so.0 keeps, so that a
 * program built against older headers goes on working. This file only has checks for the compiler.
 *
 * How a struct may grow:
 *
 * - muster_options, muster_open_options and muster_stats begin with a struct_size, and may gain
 *   members at their end. Append only members of 8 bytes, and put new switches in one
 *   `uint64_t flags`. The reason is that muster_open_options ends in 5 bytes of padding, which its
 *   struct_size covers and a caller need not have zeroed: a new bool would land there, and read an
 *   old program's garbage. The same goes for the padding after muster_options.reader.
 * - muster_summary, muster_dataset_info and muster_batch are allocated by the library and used one
 *   at a time, so they too may gain members at their end.
 * - All others lie in arrays or in the caller's memory, so their sizes are fixed. A new member can
 *   only replace a `reserved` word. muster_metric_spec has none: a metric's new options go in its
 *   expression.
 *
 * When a release adds a member, add its line here. */
#include <muster/worker.h>

#define FIXED_SIZE(type, size)                                                                     \
    _Static_assert(sizeof(struct type) == (size), #type " may not change its size")
#define MAY_GROW_FROM(type, size)                                                                  \
    _Static_assert(sizeof(struct type) >= (size), #type " may not shrink")
#define MEMBER(type, member, offset, size)                                                         \
    _Static_assert(offsetof(struct type, member) == (offset) &&                                    \
                       sizeof(__typeof__(((struct type *)0)->member)) == (size),                   \
                   #type "." #member " may not move or change its size")

FIXED_SIZE(muster_error, 1024);
MEMBER(muster_error, code, 0, 4);
MEMBER(muster_error, message, 4, 1020);

FIXED_SIZE(muster_column, 88);
MEMBER(muster_column, name, 0, 8);
MEMBER(muster_column, type, 8, 4);
MEMBER(muster_column, data, 16, 8);
MEMBER(muster_column, flags, 24, 4);
MEMBER(muster_column, ndim, 28, 4);
MEMBER(muster_column, shape, 32, 8);
MEMBER(muster_column, offsets, 40, 8);
MEMBER(muster_column, valid, 48, 8);
MEMBER(muster_column, strides, 56, 8);
MEMBER(muster_column, stream, 64, 8);
MEMBER(muster_column, logical_type, 72, 8);
MEMBER(muster_column, element_valid, 80, 8);

FIXED_SIZE(muster_metric_spec, 16);
MEMBER(muster_metric_spec, name, 0, 8);
MEMBER(muster_metric_spec, expression, 8, 8);

FIXED_SIZE(muster_field, 104);
MEMBER(muster_field, name, 0, 8);
MEMBER(muster_field, type, 8, 4);
MEMBER(muster_field, ndim, 12, 4);
MEMBER(muster_field, shape, 16, 64);
MEMBER(muster_field, parent, 80, 4);
MEMBER(muster_field, has_missing, 84, 1);
MEMBER(muster_field, flags, 88, 8);
MEMBER(muster_field, logical_type, 96, 8);

FIXED_SIZE(muster_value, 48);
MEMBER(muster_value, part, 0, 8);
MEMBER(muster_value, slice, 8, 8);
MEMBER(muster_value, ndim, 16, 4);
MEMBER(muster_value, shape, 24, 16);
MEMBER(muster_value, data, 40, 8);

FIXED_SIZE(muster_metric, 120);
MEMBER(muster_metric, name, 0, 8);
MEMBER(muster_metric, expression, 8, 8);
MEMBER(muster_metric, status, 16, 4);
MEMBER(muster_metric, note, 24, 8);
MEMBER(muster_metric, value, 32, 8);
MEMBER(muster_metric, rows_used, 40, 8);
MEMBER(muster_metric, rows_ignored, 48, 8);
MEMBER(muster_metric, value_count, 56, 8);
MEMBER(muster_metric, values, 64, 8);
MEMBER(muster_metric, json, 72, 8);
MEMBER(muster_metric, promised_by, 80, 4);

FIXED_SIZE(muster_removal, 24);
MEMBER(muster_removal, datasets, 0, 8);
MEMBER(muster_removal, bytes, 8, 8);
MEMBER(muster_removal, spared, 16, 8);

FIXED_SIZE(muster_progress, 16);
MEMBER(muster_progress, rows, 0, 8);
MEMBER(muster_progress, absent_ranks, 8, 4);
MEMBER(muster_progress, open_ranks, 12, 4);

MAY_GROW_FROM(muster_summary, 152);
MEMBER(muster_summary, name, 0, 8);
MEMBER(muster_summary, step, 8, 8);
MEMBER(muster_summary, generation, 16, 8);
MEMBER(muster_summary, complete, 24, 1);
MEMBER(muster_summary, problem, 32, 8);
MEMBER(muster_summary, warning, 40, 8);
MEMBER(muster_summary, rows, 48, 8);
MEMBER(muster_summary, duplicates, 56, 8);
MEMBER(muster_summary, conflicts, 64, 8);
MEMBER(muster_summary, missing_rank_count, 72, 8);
MEMBER(muster_summary, missing_ranks, 80, 8);
MEMBER(muster_summary, pending_rank_count, 88, 8);
MEMBER(muster_summary, pending_ranks, 96, 8);
MEMBER(muster_summary, missing_id_count, 104, 8);
MEMBER(muster_summary, missing_ids, 112, 8);
MEMBER(muster_summary, field_count, 120, 8);
MEMBER(muster_summary, fields, 128, 8);
MEMBER(muster_summary, metric_count, 136, 8);
MEMBER(muster_summary, metrics, 144, 8);

MAY_GROW_FROM(muster_options, 104);
MEMBER(muster_options, struct_size, 0, 8);
MEMBER(muster_options, address, 8, 8);
MEMBER(muster_options, token, 16, 8);
MEMBER(muster_options, transport, 24, 8);
MEMBER(muster_options, launch, 32, 8);
MEMBER(muster_options, rank, 40, 4);
MEMBER(muster_options, world_size, 44, 4);
MEMBER(muster_options, ring_size, 48, 8);
MEMBER(muster_options, connect_timeout_ms, 56, 8);
MEMBER(muster_options, timeout_ms, 64, 8);
MEMBER(muster_options, interrupted, 72, 8);
MEMBER(muster_options, context, 80, 8);
MEMBER(muster_options, reader, 88, 1);
MEMBER(muster_options, gpudirect, 96, 8);
MEMBER(muster_options, launch_id, 104, 8);

MAY_GROW_FROM(muster_stats, 128);
MEMBER(muster_stats, struct_size, 0, 8);
MEMBER(muster_stats, job, 8, 8);
MEMBER(muster_stats, rank, 16, 4);
MEMBER(muster_stats, world_size, 20, 4);
MEMBER(muster_stats, transport, 24, 8);
MEMBER(muster_stats, transport_notes, 32, 8);
MEMBER(muster_stats, ring_size, 40, 8);
MEMBER(muster_stats, pushes, 48, 8);
MEMBER(muster_stats, rows, 56, 8);
MEMBER(muster_stats, bytes, 64, 8);
MEMBER(muster_stats, unacknowledged_bytes, 72, 8);
MEMBER(muster_stats, stalls, 80, 8);
MEMBER(muster_stats, stalled_ms, 88, 8);
MEMBER(muster_stats, reconnects, 96, 8);
MEMBER(muster_stats, gpu_path, 104, 8);
MEMBER(muster_stats, gpu_notes, 112, 8);
MEMBER(muster_stats, gpu_ring_size, 120, 8);
MEMBER(muster_stats, transports_on_offer, 128, 8);
MEMBER(muster_stats, transport_warning, 136, 8);
MEMBER(muster_stats, nic, 144, 8);
MEMBER(muster_stats, gid, 152, 8);
MEMBER(muster_stats, aggregator_nic, 160, 8);
MEMBER(muster_stats, failovers, 168, 8);

MAY_GROW_FROM(muster_open_options, 80);
MEMBER(muster_open_options, struct_size, 0, 8);
MEMBER(muster_open_options, metrics, 8, 8);
MEMBER(muster_open_options, metric_count, 16, 8);
MEMBER(muster_open_options, key, 24, 8);
MEMBER(muster_open_options, key_count, 32, 8);
MEMBER(muster_open_options, step, 40, 8);
MEMBER(muster_open_options, expected_rows, 48, 8);
MEMBER(muster_open_options, join_timeout_ms, 56, 8);
MEMBER(muster_open_options, ranks, 64, 4);
MEMBER(muster_open_options, on_conflict, 68, 4);
MEMBER(muster_open_options, has_step, 72, 1);
MEMBER(muster_open_options, no_key, 73, 1);
MEMBER(muster_open_options, resume, 74, 1);
MEMBER(muster_open_options, mask, 80, 8);

MAY_GROW_FROM(muster_dataset_info, 32);
MEMBER(muster_dataset_info, name, 0, 8);
MEMBER(muster_dataset_info, step, 8, 8);
MEMBER(muster_dataset_info, generation, 16, 8);
MEMBER(muster_dataset_info, leads, 24, 1);
MEMBER(muster_dataset_info, inherits_promises, 32, 8);

MAY_GROW_FROM(muster_batch, 24);
MEMBER(muster_batch, rows, 0, 8);
MEMBER(muster_batch, column_count, 8, 8);
MEMBER(muster_batch, columns, 16, 8);

/* A member in the padding of an options struct would pass all of the above. These initializers give
 * a zero for each member, so that any new one stops the build here, beside the rules. */
#pragma GCC diagnostic error "-Wmissing-field-initializers"
__attribute__((unused)) static const struct muster_options every_option = {0, 0, 0, 0, 0, 0, 0, 0,
                                                                           0, 0, 0, 0, 0, 0, 0};
__attribute__((unused)) static const struct muster_open_options every_open_option = {
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
