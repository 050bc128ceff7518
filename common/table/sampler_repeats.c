#include "common/table/sampler_repeats.h"

#include <stdlib.h>
#include <string.h>

#include "common/table/indexer.h"
#include "common/table/resumed_repeats.h"

/* The most rows that a batch is taken to have where the pushes do not show its size. */
enum { UNSEEN_BATCH_ROWS = 64 };

#define NO_KEY_PART SIZE_MAX

/* One chunk of the generation, and its value of the key column that tells its series, if any. */
struct push {
    uint32_t chunk;
    const uint8_t *value;
    size_t value_size;
};

/* One rank's rows in one series. Positions count its distinct rows, in the order of their push. */
struct share {
    const struct push *first, *end;
    int64_t pushed;
    int64_t distinct;
    int64_t repeats;         /* the duplicates that are its last rows */
    int64_t originals;       /* how many of any rank's repeats are copies of its rows */
    int64_t first_original;  /* the position of the first of those rows, if there is one */
    int64_t after_originals; /* the position after the last of them, or 0 */
    bool has_only_copies;    /* of this generation's rows or of resumed ones */
};

/* The index of a chunk's share, and the position there of its first distinct row. */
struct place {
    size_t share;
    int64_t position;
};

/* The pushes that one pass over a sampler may have made, by rank. */
struct series {
    struct share *shares, *end;
    int64_t distinct;
    int64_t repeats;
    uint32_t largest_push;
    bool has_one_push_a_rank;
};

/* The tables, and room for judging one series after another. */
struct recogniser {
    const struct table *whole;
    const struct table *generation;
    uint32_t earlier_chunks; /* of `whole`, before the generation's */
    const bool *is_replica;  /* by chunk */
    bool keys_span_ranks;    /* ranks did not each number their rows from 0 */
    size_t push_count;       /* of the chunks that are no replicas */
    int64_t duplicates;      /* among those */
    struct push *pushes;     /* one for each of them, in order of series */
    struct place *places;    /* by chunk */
    struct share *shares;
};

/* Groups by rank the pushes from `first` up to `end`, which may be one pass over a sampler, and
 * returns them with their counts of pushed and distinct rows. Duplicates are counted later. The
 * result lives in the recogniser's scratch arrays, until the next call. */
static struct series measure_series(const struct recogniser *recogniser, const struct push *first,
                                    const struct push *end)
{
    const struct table *table = recogniser->generation;
    struct series series = {recogniser->shares, recogniser->shares};
    for (const struct push *push = first; push < end; push++) {
        const struct chunk *chunk = table->chunks[push->chunk];
        if (push == first || chunk->rank != table->chunks[push[-1].chunk]->rank)
            *series.end++ = (struct share){push, .first_original = INT64_MAX};
        struct share *share = series.end - 1;
        int64_t distinct = (int64_t)tiles_count_in_chunk(&table->tiles, push->chunk, chunk->rows);
        recogniser->places[push->chunk] =
            (struct place){(size_t)(share - series.shares), share->distinct};
        share->end = push + 1;
        share->pushed += chunk->rows;
        share->distinct += distinct;
        series.distinct += distinct;
        series.largest_push = MAX(series.largest_push, chunk->rows);
    }
    series.has_one_push_a_rank = end - first == series.end - series.shares;
    return series;
}

/* Finds the kept row that the duplicate `copy` repeats, and updates the record of the rank that
 * pushed that row: how many duplicates copy its rows, and the first and last positions that they
 * copy. */
static void note_original(const struct recogniser *recogniser, struct row_ref copy)
{
    const struct tiles *tiles = &recogniser->generation->tiles;
    struct row_ref original = key_find_winner(recogniser->generation, copy);
    struct place place = recogniser->places[original.chunk];
    place.position += (int64_t)(tiles_position(tiles, original) -
                                tiles_position(tiles, (struct row_ref){original.chunk, 0}));
    struct share *share = &recogniser->shares[place.share];
    share->first_original = MIN(share->first_original, place.position);
    share->after_originals = MAX(share->after_originals, place.position + 1);
    share->originals++;
}

/* Counts in `share->repeats` the duplicates at the end of one rank's rows, after its last row that
 * the table keeps, since that is where a sampler puts its padding. Records each one against the
 * rank that has the row that it copies. Also notes if the table keeps none of this rank's rows. */
static void count_repeats(const struct recogniser *recogniser, struct share *share)
{
    const struct table *table = recogniser->generation;
    for (const struct push *after = share->end; after > share->first; after--) {
        uint32_t chunk = after[-1].chunk;
        for (uint32_t row = table->chunks[chunk]->rows; row-- > 0;) {
            struct row_ref ref = {chunk, row};
            if (tiles_include(&recogniser->whole->tiles,
                              (struct row_ref){recogniser->earlier_chunks + chunk, row}))
                return;
            if (!table_is_duplicate(table, ref))
                continue;
            note_original(recogniser, ref);
            share->repeats++;
        }
    }
    share->has_only_copies = true;
}

/* Estimates the largest batch size that the loader behind these pushes may have had. That is the
 * largest push, unless ranks pushed their rows one by one or all at once, which hides the size;
 * then it is at most UNSEEN_BATCH_ROWS. */
static int64_t largest_batch(const struct series *series)
{
    if (series->largest_push == 1)
        return UNSEEN_BATCH_ROWS;
    return series->has_one_push_a_rank ? MIN(series->largest_push, UNSEEN_BATCH_ROWS)
                                       : series->largest_push;
}

/* Whether the ranks have one batch each, which a sampler could have filled by going through a tiny
 * dataset several times. It gives false if colliding ids would look the same. */
static bool goes_round_a_tiny_dataset(const struct series *series)
{
    return series->has_one_push_a_rank && !batches_coincide(series->distinct, series->largest_push);
}

/* Whether ranks that pushed unequal numbers of rows may still have been dealt equal numbers by a
 * sampler: the run was cut short, or they skipped rows that an earlier run had pushed. A rank whose
 * rows are all duplicates is more likely to have counted its ids from 0, which gives false, unless
 * it skipped its other rows and the order of the keys rules that out. */
static bool may_have_had_equal_shares(const struct recogniser *recogniser,
                                      const struct series *series)
{
    bool skipped = recogniser->earlier_chunks > 0;
    if (!skipped && !recogniser->generation->chunks[0]->resumed_from &&
        !recogniser->whole->is_unfinished)
        return false;
    for (const struct share *share = series->shares; share < series->end; share++)
        if (share->has_only_copies && share->repeats)
            return skipped && recogniser->keys_span_ranks;
    return true;
}

/* Whether the duplicates in one pass over a sampler copy only the first rows of the ranks, as
 * padding that wraps round to the dataset's start does. `cut_short` says that some ranks may have
 * stopped before their padding, which leaves gaps. It is then enough that the copied rows lie
 * within a batch of their ranks' start, and that each rank with duplicates made several pushes. */
static bool are_originals_first(const struct series *series, bool cut_short)
{
    bool are_first = true;
    bool are_in_first_push = cut_short;
    for (const struct share *share = series->shares; share < series->end; share++) {
        are_first &= share->after_originals <= share->originals;
        are_in_first_push &= share->after_originals <= largest_batch(series) &&
                             (!share->repeats || share->end - share->first > 1);
    }
    return are_first || are_in_first_push;
}

/* Whether the duplicates in one pass over a sampler copy only the last rows of the ranks, and the
 * last rank has a row twice, as when shards are padded with the last sample. */
static bool are_originals_last(const struct series *series)
{
    for (const struct share *share = series->shares; share < series->end; share++)
        if (share->originals && share->first_original != share->distinct - 1)
            return false;
    return series->end[-1].originals > 0 || series->end[-1].repeats > 1;
}

/* Whether the duplicates that end the ranks' rows in one pass over a sampler, `series`, look like
 * the sampler's padding: they are few, copy the ranks' first or last rows, and make up for ranks
 * that had fewer rows than others. */
static bool has_pattern_of_padding(const struct recogniser *recogniser, const struct series *series)
{
    bool same_rows = true;
    bool same_repeats = true;
    for (const struct share *share = series->shares; share < series->end; share++) {
        same_rows &= share->pushed == series->shares->pushed;
        same_repeats &= share->repeats == series->shares->repeats;
        /* Only copies, filled up with masked rows: as a rank that counts its ids from 0 pads. */
        if (!share->distinct && share->repeats && share->repeats < share->pushed)
            return false;
    }
    int64_t ranks = series->end - series->shares;
    if (ranks < 2 || series->repeats >= ranks * largest_batch(series) ||
        (series->repeats >= series->distinct && !goes_round_a_tiny_dataset(series)))
        return false;
    if (!same_rows)
        return may_have_had_equal_shares(recogniser, series) && are_originals_first(series, true);
    return !same_repeats && (are_originals_first(series, false) || are_originals_last(series));
}

/* Compares two pushes, as memcmp does, by the value of the key column that they are being grouped
 * by. The order means nothing, except that equal values come together. */
static int compare_values(const struct push *a, const struct push *b)
{
    if (a->value_size != b->value_size)
        return a->value_size < b->value_size ? -1 : 1;
    return a->value_size ? memcmp(a->value, b->value, a->value_size) : 0;
}

/* For qsort: orders pushes by the value of the key column that they are being grouped by, and then
 * as they are stored. */
static int compare_pushes(const void *first, const void *second)
{
    const struct push *a = first;
    const struct push *b = second;
    int order = compare_values(a, b);
    return order ? order : (a->chunk > b->chunk) - (a->chunk < b->chunk);
}

/* Stores in `push` the value that its rows have in the schema's field at that index. Returns false
 * if they do not all have the same one. */
static bool read_value(const struct table *table, size_t field, struct push *push)
{
    bool has_value = false;
    for (struct row_ref ref = {push->chunk}; ref.row < table->chunks[ref.chunk]->rows; ref.row++) {
        struct cell cell;
        if (!table_cell(table, ref, field, &cell))
            continue;
        struct push row = {push->chunk};
        row.value = cell_bytes(&cell, &row.value_size);
        if (has_value && compare_values(push, &row) != 0)
            return false;
        *push = row;
        has_value = true;
    }
    return true;
}

/* Fills the recogniser's list of pushes, leaving out ranks that replicate others. Pushes that have
 * the same value in key column number `part` come together, or with NO_KEY_PART all stay in stored
 * order. Returns false if one push has several values in that column. */
static bool list_pushes(const struct recogniser *recogniser, size_t part)
{
    const struct table *table = recogniser->generation;
    struct push *next = recogniser->pushes;
    for (uint32_t chunk = 0; chunk < table->chunk_count; chunk++) {
        if (recogniser->is_replica[chunk])
            continue;
        struct push *push = next++;
        *push = (struct push){chunk};
        if (part != NO_KEY_PART && !read_value(table, table->key[part], push))
            return false;
    }
    if (part != NO_KEY_PART)
        qsort(recogniser->pushes, recogniser->push_count, sizeof(struct push), compare_pushes);
    return true;
}

/* Whether every duplicate row looks like a sampler's padding, if the pushes that share a value in
 * key column number `part`, such as a task, are taken as one pass over a sampler. With NO_KEY_PART,
 * all pushes are taken as one pass. */
static bool are_all_padding(const struct recogniser *recogniser, size_t part)
{
    if (!list_pushes(recogniser, part))
        return false;
    int64_t unexplained = recogniser->duplicates;
    const struct push *last = recogniser->pushes + recogniser->push_count;
    for (const struct push *first = recogniser->pushes, *end = first; first < last; first = end) {
        while (end < last && compare_values(first, end) == 0)
            end++;
        struct series series = measure_series(recogniser, first, end);
        for (struct share *share = series.shares; share < series.end; share++) {
            count_repeats(recogniser, share);
            series.repeats += share->repeats;
        }
        if (series.repeats && !has_pattern_of_padding(recogniser, &series))
            return false;
        unexplained -= series.repeats;
    }
    return unexplained == 0;
}

/* Whether each rank that pushed has a row that is no duplicate. */
static bool has_each_rank_a_distinct_row(const struct recogniser *recogniser)
{
    list_pushes(recogniser, NO_KEY_PART);
    struct series all =
        measure_series(recogniser, recogniser->pushes, recogniser->pushes + recogniser->push_count);
    for (const struct share *share = all.shares; share < all.end; share++)
        if (share->distinct == 0)
            return false;
    return true;
}

/* Whether all duplicate rows look like a sampler's padding, either of one pass over the whole
 * dataset, or of one pass for each value of some key column, such as a task. The latter needs each
 * rank to have a row of its own: a rank whose keys all collide with another's could pass for the
 * padding of many tiny passes. */
static bool is_padding_in_any_division(const struct recogniser *recogniser)
{
    if (are_all_padding(recogniser, NO_KEY_PART))
        return true;
    size_t parts = recogniser->generation->key_count;
    if (parts == 1 || !has_each_rank_a_distinct_row(recogniser))
        return false;
    for (size_t part = 0; part < parts; part++)
        if (are_all_padding(recogniser, part))
            return true;
    return false;
}

/* Counts the pushes and duplicate rows that are to be judged, and stores both in the recogniser.
 * Those of ranks that only replicate another rank are left out. */
static void count_pushes(struct recogniser *recogniser)
{
    const struct table *table = recogniser->generation;
    recogniser->duplicates = table->duplicates;
    for (struct row_ref ref = {0}; ref.chunk < table->chunk_count; ref.chunk++) {
        bool is_replica = recogniser->is_replica[ref.chunk];
        recogniser->push_count += !is_replica;
        for (ref.row = 0; is_replica && ref.row < table->chunks[ref.chunk]->rows; ref.row++)
            recogniser->duplicates -= table_is_duplicate(table, ref);
    }
}

int sampler_repeats_recognise(const struct table *whole, const struct table *generation,
                              const bool *is_replica, bool *out, struct muster_error *error)
{
    size_t ranks = 1;
    for (size_t at = 1; at < generation->chunk_count; at++)
        ranks += generation->chunks[at]->rank != generation->chunks[at - 1]->rank;
    struct recogniser recogniser = {
        .whole = whole,
        .generation = generation,
        .earlier_chunks = (uint32_t)(generation->chunks - whole->chunks),
        .is_replica = is_replica,
        .keys_span_ranks = resumed_repeats_keys_span_ranks(whole, generation),
        .pushes = calloc(generation->chunk_count, sizeof(struct push)),
        .places = calloc(generation->chunk_count, sizeof(struct place)),
        .shares = calloc(ranks, sizeof(struct share)),
    };
    count_pushes(&recogniser);
    bool has_memory = recogniser.pushes && recogniser.places && recogniser.shares;
    *out =
        has_memory && (is_padding_in_any_division(&recogniser) ||
                       resumed_repeats_recognise(whole, generation, is_replica, UNSEEN_BATCH_ROWS));
    free(recogniser.pushes);
    free(recogniser.places);
    free(recogniser.shares);
    return has_memory ? 0 : FAIL_MEMORY(error);
}
