/* Recognises a sampler's repeats in a generation that holds only part of a pass: its ranks were cut
 * short, or skipped the rows that they resumed. A rank may then have pushed nothing but repeats, as
 * it also does if every rank numbers its own rows from 0. The other generations tell which it was.
 * `whole`, `generation` and `is_replica` are as in sampler_repeats.h. */
#ifndef COMMON_TABLE_RESUMED_REPEATS_H
#define COMMON_TABLE_RESUMED_REPEATS_H

#include "common/table/table.h"

/* Whether a sampler that cycles through a dataset of `samples` rows, in batches of `batch`, would
 * give some ranks exactly the batches of others, which looks the same as ranks whose ids collide.
 * Batches of one row do not count, unless there is only one sample. */
static inline bool batches_coincide(int64_t samples, int64_t batch)
{
    return batch % samples == 0 || (batch > 1 && samples % batch == 0);
}

/* Whether the order of the keys in the table `whole` shows that they number the whole dataset, and
 * that ranks did not each number their own rows from 0. `generation` holds the rows of the run of
 * it that is being judged. */
bool resumed_repeats_keys_span_ranks(const struct table *whole, const struct table *generation);

/* For a table `whole` that was resumed or is unfinished: whether all duplicates in `generation`,
 * one run's rows of it, look like a sampler's padding, that is, rows of first batches repeated to
 * fill up last batches. False for any other table. Chunks for which `is_replica` is set are
 * skipped. A push is taken for a batch, of at most `max_batch` rows if no rank pushed twice. */
bool resumed_repeats_recognise(const struct table *whole, const struct table *generation,
                               const bool *is_replica, int64_t max_batch);

#endif
