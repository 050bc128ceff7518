#include "common/table/resumed_repeats.h"

#include "common/table/indexer.h"

/* Whether two chunks were pushed by the same rank in the same run; a resumed dataset has chunks of
 * several runs. */
static bool have_same_rank_and_run(const struct chunk *a, const struct chunk *b)
{
    return a->rank == b->rank && a->resumed_from == b->resumed_from;
}

/* Whether the table's chunk at that index is the first that its rank pushed in its run of the
 * dataset. */
static bool is_first_push(const struct table *table, uint32_t chunk)
{
    return chunk == 0 || !have_same_rank_and_run(table->chunks[chunk - 1], table->chunks[chunk]);
}

/* Whether the table's chunk at that index is the last that its rank pushed in its run of the
 * dataset. */
static bool is_last_push(const struct table *table, uint32_t chunk)
{
    return chunk + 1 == table->chunk_count || is_first_push(table, chunk + 1);
}

/* Whether, in any run of the dataset, some rank's first key differs from the lowest rank's first
 * key, and that rank has a row that is no duplicate. That shows that the ranks did not each number
 * their rows from 0. */
static bool ranks_began_apart(const struct table *whole)
{
    struct row_ref lowest = {0};
    bool is_apart = false;
    for (struct row_ref ref = {0}; ref.chunk < whole->chunk_count; ref.chunk++) {
        const struct chunk *chunk = whole->chunks[ref.chunk];
        if (chunk->resumed_from != whole->chunks[lowest.chunk]->resumed_from)
            lowest = ref;
        if (is_first_push(whole, ref.chunk))
            is_apart = key_is_less(whole, lowest, ref) || key_is_less(whole, ref, lowest);
        if (is_apart && tiles_count_in_chunk(&whole->tiles, ref.chunk, chunk->rows) > 0)
            return true;
    }
    return false;
}

/* Whether a resumed run, whose rows are `generation`, shows by going back that the keys number the
 * whole dataset, `whole`: its lowest rank is not the one that pushed first before, it has a key
 * below a carried-over one, and more rows were left than were done. Ranks that each count from 0 go
 * on to higher keys; or, if they shuffle, have few rows left by the time that only one push of a
 * rank collides. */
static bool began_anew(const struct table *whole, const struct table *generation)
{
    struct row_ref start = {(uint32_t)(generation->chunks - whole->chunks)};
    int64_t rows_before = (int64_t)tiles_position(&whole->tiles, start);
    if (generation->chunks[0]->rank == whole->chunks[0]->rank ||
        whole->row_count - rows_before <= MAX(rows_before, generation->duplicates))
        return false;
    for (int64_t row = 0; row < rows_before; row++)
        if (whole->rows[row].chunk >= start.chunk)
            return true;
    return false;
}

bool resumed_repeats_keys_span_ranks(const struct table *whole, const struct table *generation)
{
    return ranks_began_apart(whole) || began_anew(whole, generation);
}

/* Estimates the loader's batch size as the table's largest push. If no rank pushed twice in a run,
 * a push may hold many batches, so the estimate is then at most `max_batch`. */
static int64_t batch_size(const struct table *whole, int64_t max_batch)
{
    int64_t largest = 0;
    bool has_second_push = false;
    for (uint32_t chunk = 0; chunk < whole->chunk_count; chunk++) {
        largest = MAX(largest, whole->chunks[chunk]->rows);
        has_second_push |= !is_first_push(whole, chunk);
    }
    return has_second_push ? largest : MIN(largest, max_batch);
}

/* The row's position in the sampler's order, supposing that each rank was dealt a single batch of
 * `batch` rows, in order of rank. */
static int64_t position_in_single_step(const struct table *table, struct row_ref ref, int64_t batch)
{
    return table->chunks[ref.chunk]->rank * batch + ref.row;
}

/* Whether the duplicate row `copy` looks like padding that filled up a last batch: it is in its
 * rank's last push, of at most `batch` rows, and the row that it repeats, `original`, is in a
 * rank's first push. Both are in `generation`, one run's rows of the table `whole`. In a first run
 * the two pushes must be of one size, and if the copy's is its rank's only push, the sampler must
 * have gone round all the samples between the two rows. */
static bool fills_last_batch(const struct table *whole, const struct table *generation,
                             struct row_ref original, struct row_ref copy, int64_t batch)
{
    int64_t rows = generation->chunks[copy.chunk]->rows;
    if (!is_last_push(generation, copy.chunk) || !is_first_push(generation, original.chunk) ||
        rows > batch)
        return false;
    if (generation->chunks != whole->chunks)
        return true;
    if (rows != generation->chunks[original.chunk]->rows)
        return false;
    if (!is_first_push(generation, copy.chunk))
        return true;
    int64_t distance = position_in_single_step(generation, copy, rows) -
                       position_in_single_step(generation, original, rows);
    bool may_lack_samples = whole->is_unfinished || whole->mask != SIZE_MAX;
    return is_last_push(generation, original.chunk) && distance >= whole->row_count &&
           (may_lack_samples || distance % whole->row_count == 0);
}

/* Whether the table `whole` is unfinished, and rows that are yet to come may show whether the
 * duplicates in `generation`, one run's rows of it, are padding. They cannot if that is the first
 * run, and ranks 0, 1 and so on each pushed just once. */
static bool may_be_settled_later(const struct table *whole, const struct table *generation)
{
    bool has_one_push_a_rank = generation->chunks == whole->chunks;
    for (uint32_t chunk = 0; chunk < generation->chunk_count; chunk++)
        has_one_push_a_rank &= generation->chunks[chunk]->rank == chunk;
    return whole->is_unfinished && !has_one_push_a_rank;
}

bool resumed_repeats_recognise(const struct table *whole, const struct table *generation,
                               const bool *is_replica, int64_t max_batch)
{
    if (!whole->chunks[0]->resumed_from && !whole->is_unfinished)
        return false;
    int64_t batch = batch_size(whole, max_batch);
    int64_t repeats = 0;
    bool needs_proof = !whole->has_several_ranks; /* that the keys span ranks */
    for (struct row_ref ref = {0}; ref.chunk < generation->chunk_count; ref.chunk++) {
        uint32_t rows = is_replica[ref.chunk] ? 0 : generation->chunks[ref.chunk]->rows;
        for (ref.row = 0; ref.row < rows; ref.row++) {
            if (!table_is_duplicate(generation, ref))
                continue;
            struct row_ref original = key_find_winner(generation, ref);
            if (!fills_last_batch(whole, generation, original, ref, batch))
                return false;
            needs_proof |= !have_same_rank_and_run(generation->chunks[original.chunk],
                                                   generation->chunks[ref.chunk]);
            repeats++;
        }
    }
    return may_be_settled_later(whole, generation) ||
           ((!needs_proof || resumed_repeats_keys_span_ranks(whole, generation)) &&
            (repeats < whole->row_count || !batches_coincide(whole->row_count, batch)));
}
