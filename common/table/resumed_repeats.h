/* Recognises a sampler's repeats in a generation that holds only part of a pass: its ranks were cut
 * short, or skipped the rows that they resumed. A rank may then have pushed nothing but repeats, as
 * it also does if every rank numbers its own rows from 0. The other generations tell which it was.
 * `whole`, `generation` and `is_replica` are as in sampler_repeats.h. */
#ifndef COMMON_TABLE_RESUMED_REPEATS_H
#define COMMON_TABLE_RESUMED_REPEATS_H

#include "common/table/table.h"

/* Whether a sampler that goes round that many samples several times gives some ranks just the
 * batches of others, as ranks also have if their ids collide. Batches of one row do not count,
 * unless there is one sample. */
static inline bool batches_coincide(int64_t samples, int64_t batch)
{
    return batch % samples == 0 || (batch > 1 && samples % batch == 0);
}

/* Whether the order of the keys shows that ranks did not each number their own rows from 0. */
bool resumed_repeats_keys_span_ranks(const struct table *whole, const struct table *generation);

/* Whether the generation is part of a pass, and its duplicates are rows of ranks' first batches
 * that filled up last batches. A push is taken for a batch, of at most `max_batch` rows if no rank
 * pushed twice. */
bool resumed_repeats_recognise(const struct table *whole, const struct table *generation,
                               const bool *is_replica, int64_t max_batch);

#endif
