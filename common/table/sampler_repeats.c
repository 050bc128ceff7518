#include "common/table/sampler_repeats.h"

#include <stdlib.h>

#include "common/table/indexer.h"

/* One rank's rows in one generation. */
struct share {
    uint32_t first_chunk, end_chunk;
    int64_t pushed;
    int64_t repeats;        /* the duplicates that are its last rows */
    int64_t originals;      /* how many of any rank's repeats are copies of its rows */
    size_t start;           /* the position of its first row among the distinct ones, as stored */
    size_t end;             /* the position after its last row */
    size_t after_originals; /* the position after its last row that was repeated, or 0 */
};

struct shares {
    const struct table *whole;
    const struct table *generation;
    uint32_t earlier_chunks; /* of `whole`, before the generation's */
    struct share *of_rank;
    size_t size;   /* of `of_rank`, which has zeros for the ranks that pushed nothing */
    int64_t ranks; /* that pushed */
    uint32_t largest_push;
};

/* Fills in each rank's chunks, rows and positions, the count of ranks and the largest push. */
static void measure_shares(struct shares *shares)
{
    const struct table *table = shares->generation;
    for (uint32_t at = 0; at < table->chunk_count; at++) {
        const struct chunk *chunk = table->chunks[at];
        struct share *share = &shares->of_rank[chunk->rank];
        if (!share->pushed) {
            share->first_chunk = at;
            share->start = share->end = tiles_position(&table->tiles, (struct row_ref){at, 0});
            shares->ranks++;
        }
        share->end += tiles_count_in_chunk(&table->tiles, at, chunk->rows);
        share->end_chunk = at + 1;
        share->pushed += chunk->rows;
        shares->largest_push = MAX(shares->largest_push, chunk->rows);
    }
}

/* Counts the duplicates that come after the rank's last row that is in the result, in its share and
 * in the shares that have their originals. */
static void count_repeats(const struct shares *shares, struct share *share)
{
    const struct table *table = shares->generation;
    for (uint32_t chunk = share->end_chunk; chunk-- > share->first_chunk;) {
        for (uint32_t row = table->chunks[chunk]->rows; row-- > 0;) {
            struct row_ref ref = {chunk, row};
            if (tiles_include(&shares->whole->tiles,
                              (struct row_ref){shares->earlier_chunks + chunk, row}))
                return;
            if (tiles_include(&table->tiles, ref) || table_is_masked(table, ref) ||
                table_is_padding(table, ref))
                continue;
            struct row_ref original = key_find_winner(table, ref);
            struct share *source = &shares->of_rank[table->chunks[original.chunk]->rank];
            size_t after = tiles_position(&table->tiles, original) + 1;
            source->after_originals = MAX(source->after_originals, after);
            source->originals++;
            share->repeats++;
        }
    }
}

/* Whether ranks that pushed unequal numbers of rows may still have had equal shares: they were cut
 * short, or skipped the rows that they resumed. A rank whose rows are all duplicates is more likely
 * to have counted its ids from 0, unless all that it had left to do was a single repeat. */
static bool may_have_had_equal_shares(const struct shares *shares)
{
    const struct table *table = shares->generation;
    bool skipped = shares->earlier_chunks > 0;
    if (!skipped && !table->chunks[0]->resumed_from && !shares->whole->is_unfinished)
        return false;
    for (const struct share *share = shares->of_rank; share < shares->of_rank + shares->size;
         share++)
        if (share->start == share->end && share->repeats > skipped)
            return false;
    return true;
}

/* Whether the repeats are copies of just the first rows of their ranks. If a rank was `cut_short`,
 * its repeats are absent and leave gaps among those; then it is enough that the originals lie
 * within a push of their ranks' start, and that each rank with repeats pushed before. */
static bool are_originals_first(const struct shares *shares, bool cut_short)
{
    bool are_first = true;
    bool are_in_first_push = cut_short;
    for (const struct share *share = shares->of_rank; share < shares->of_rank + shares->size;
         share++) {
        are_first &= share->after_originals <= share->start + (size_t)share->originals;
        are_in_first_push &= share->after_originals <= share->start + shares->largest_push &&
                             (!share->repeats || share->end_chunk - share->first_chunk > 1);
    }
    return are_first || are_in_first_push;
}

/* Whether the duplicates are few, all last on their ranks, copies of the first rows of theirs, and
 * make up for ranks that had fewer rows than others. */
static bool are_repeats(struct shares *shares)
{
    measure_shares(shares);
    int64_t duplicates = shares->generation->duplicates;
    if (shares->ranks < 2 || duplicates >= shares->generation->row_count ||
        duplicates >= shares->ranks * shares->largest_push)
        return false;
    struct share *end = shares->of_rank + shares->size;
    for (struct share *share = shares->of_rank; share < end; share++)
        count_repeats(shares, share);

    const struct share *last = end - 1;
    bool same_rows = true;
    bool same_repeats = true;
    for (const struct share *share = shares->of_rank; share < end; share++) {
        same_rows &= !share->pushed || share->pushed == last->pushed;
        same_repeats &= !share->pushed || share->repeats == last->repeats;
        duplicates -= share->repeats;
    }
    return duplicates == 0 && are_originals_first(shares, !same_rows) &&
           (same_rows ? !same_repeats : may_have_had_equal_shares(shares));
}

int sampler_repeats_recognise(const struct table *whole, const struct table *generation, bool *out,
                              struct muster_error *error)
{
    uint32_t highest_rank = 0;
    for (size_t at = 0; at < generation->chunk_count; at++)
        highest_rank = MAX(highest_rank, generation->chunks[at]->rank);
    struct shares shares = {whole, generation, (uint32_t)(generation->chunks - whole->chunks),
                            calloc(highest_rank + 1, sizeof(struct share)), highest_rank + 1};
    if (!shares.of_rank)
        return FAIL_MEMORY(error);
    *out = are_repeats(&shares);
    free(shares.of_rank);
    return 0;
}
