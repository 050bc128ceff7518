/* Recognises the rows that a sampler repeats to give every rank as many: it takes them from the
 * start of the ranks' shares, or from their end, and puts them at the end. With a key such as
 * ("id", "attempt") or ("task", "id"), the pushes of each attempt or task may be padded by
 * themselves; such a group is a series. docs/datasets.md states the rule. */
#ifndef COMMON_TABLE_SAMPLER_REPEATS_H
#define COMMON_TABLE_SAMPLER_REPEATS_H

#include "common/table/table.h"

/* Sets `*out` to whether all the duplicates among one generation's rows are a sampler's repeats. A
 * generation is one run of a dataset that may have been resumed. `generation` is an indexed table
 * of those rows, whose chunks are a range of those of `whole`, which is indexed too. They may be
 * the same table. The generation's chunks for which `is_replica` is set are left out, and must have
 * only duplicates. Fails only for lack of memory. */
int sampler_repeats_recognise(const struct table *whole, const struct table *generation,
                              const bool *is_replica, bool *out, struct muster_error *error);

#endif
