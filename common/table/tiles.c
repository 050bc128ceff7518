#include "common/table/tiles.h"

#include <stdatomic.h>
#include <string.h>

#include "common/columns/row_checks.h"
#include "common/compute/budget.h"

enum { WORD_BITS = 64 };

/* How many 64-bit words hold a bit for each of that many rows. */
static size_t bitmap_words(size_t rows)
{
    return (rows + WORD_BITS - 1) / WORD_BITS;
}

/* The mask of a row's bit within its word of a bitmap. */
static uint64_t row_bit(size_t row)
{
    return (uint64_t)1 << row % WORD_BITS;
}

/* One word of a tile's bitmap of excluded rows. The load is relaxed: the loop that set the bits has
 * ended, under the pool's lock, before they matter. */
static uint64_t excluded_word(const struct tile *tile, size_t word)
{
    return atomic_load_explicit(&tile->excluded[word], memory_order_relaxed);
}

int tiles_build(struct chunk *const *chunks, size_t chunk_count, struct tiles *out,
                struct muster_error *error)
{
    size_t count = 0;
    size_t words = 0;
    for (size_t at = 0; at < chunk_count; at++) {
        count += (chunks[at]->rows + TILE_ROWS - 1) / TILE_ROWS;
        words += bitmap_words(chunks[at]->rows);
    }
    size_t size = count * sizeof(struct tile) + (chunk_count + words) * sizeof(uint64_t);
    struct tile *list = budget_alloc_for(size, "the dataset's index", error);
    if (!list)
        return MUSTER_E_NO_MEMORY;
    *out = (struct tiles){list, .first_of_chunk = (size_t *)(list + count)};

    _Atomic uint64_t *excluded = (_Atomic uint64_t *)(out->first_of_chunk + chunk_count);
    for (uint32_t at = 0; at < chunk_count; at++) {
        uint32_t rows = chunks[at]->rows;
        for (size_t word = 0; word < bitmap_words(rows); word++)
            atomic_init(&excluded[word], 0);
        out->first_of_chunk[at] = out->count;
        for (uint32_t row = 0; row < rows; row += TILE_ROWS)
            list[out->count++] = (struct tile){
                {at, row}, MIN(rows - row, TILE_ROWS), .excluded = excluded + row / WORD_BITS};
        excluded += bitmap_words(rows);
    }
    tiles_recount(out);
    return 0;
}

void tiles_free(struct tiles *tiles)
{
    budget_free(tiles->list);
}

void tiles_exclude(const struct tiles *tiles, struct row_ref ref)
{
    _Atomic uint64_t *excluded = tiles->list[tiles->first_of_chunk[ref.chunk]].excluded;
    atomic_fetch_or_explicit(&excluded[ref.row / WORD_BITS], row_bit(ref.row),
                             memory_order_relaxed);
}

void tiles_exclude_where(struct tiles *tiles, struct chunk *const *chunks, size_t field, bool value)
{
    for (struct tile *tile = tiles->list; tile < tiles->list + tiles->count; tile++) {
        const struct column *column = chunk_column(chunks[tile->first.chunk], field);
        for (size_t word = 0; column && word < bitmap_words(tile->size); word++) {
            uint64_t bits = excluded_word(tile, word);
            for (size_t row = word * WORD_BITS; row < MIN(tile->size, (word + 1) * WORD_BITS);
                 row++)
                if (column_bool_is(column, (int64_t)(tile->first.row + row), value))
                    bits |= row_bit(row);
            atomic_store_explicit(&tile->excluded[word], bits, memory_order_relaxed);
        }
    }
    tiles_recount(tiles);
}

void tiles_recount(struct tiles *tiles)
{
    tiles->rows = 0;
    for (struct tile *tile = tiles->list; tile < tiles->list + tiles->count; tile++) {
        tile->count = tile->size;
        for (size_t word = 0; word < bitmap_words(tile->size); word++)
            for (uint64_t bits = excluded_word(tile, word); bits; bits &= bits - 1)
                tile->count--;
        tile->position = tiles->rows;
        tiles->rows += tile->count;
    }
}

/* Returns the tile (block of stored rows) that holds a row, even if the row has been excluded from
 * the table. */
static const struct tile *tile_of_row(const struct tiles *tiles, struct row_ref ref)
{
    return &tiles->list[tiles->first_of_chunk[ref.chunk] + ref.row / TILE_ROWS];
}

bool tiles_include(const struct tiles *tiles, struct row_ref ref)
{
    return !(excluded_word(tile_of_row(tiles, ref), ref.row % TILE_ROWS / WORD_BITS) &
             row_bit(ref.row));
}

size_t tiles_position(const struct tiles *tiles, struct row_ref ref)
{
    const struct tile *tile = tile_of_row(tiles, ref);
    size_t row = ref.row % TILE_ROWS;
    int excluded = __builtin_popcountll(excluded_word(tile, row / WORD_BITS) & (row_bit(row) - 1));
    for (size_t word = 0; word < row / WORD_BITS; word++)
        excluded += __builtin_popcountll(excluded_word(tile, word));
    return tile->position + row - (size_t)excluded;
}

size_t tiles_count_in_chunk(const struct tiles *tiles, uint32_t chunk, uint32_t rows)
{
    const struct tile *last = tile_of_row(tiles, (struct row_ref){chunk, rows - 1});
    return last->position + last->count - tile_of_row(tiles, (struct row_ref){chunk, 0})->position;
}

const struct tile *tiles_find(const struct tiles *tiles, size_t position)
{
    size_t low = 0;
    for (size_t high = tiles->count; high - low > 1;) {
        size_t middle = (low + high) / 2;
        *(tiles->list[middle].position <= position ? &low : &high) = middle;
    }
    return &tiles->list[low];
}

size_t tile_rows(const struct tile *tile, struct row_ref *out)
{
    struct row_ref first = tile->first;
    size_t size = tile->size;
    if (tile->count == size) {
        for (size_t i = 0; i < size; i++)
            out[i] = (struct row_ref){first.chunk, first.row + (uint32_t)i};
        return size;
    }
    size_t count = 0;
    for (size_t start = 0; start < size; start += WORD_BITS) {
        uint64_t present = size - start < WORD_BITS ? row_bit(size) - 1 : UINT64_MAX;
        uint64_t included = present & ~excluded_word(tile, start / WORD_BITS);
        for (; included; included &= included - 1)
            out[count++] = (struct row_ref){first.chunk, first.row + (uint32_t)start +
                                                             (uint32_t)__builtin_ctzll(included)};
    }
    return count;
}
