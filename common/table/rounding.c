#include "common/table/rounding.h"

#include <limits.h>
#include <math.h>

#include "common/columns/cells.h"
#include "common/columns/number.h"

enum {
    SAMPLED_ELEMENTS = 1 << 16,
    BLOCK_ELEMENTS = 256,
    SMALLEST_FILL_VALUE = 10000,
    WHOLE_NUMBER_STEPS = 4, /* how far rounding may move a number that is too large for fractions */
    QUARTERS_BIT = -2,
};

/* How far rounding may move a value that was computed in one type. */
static const struct precision {
    int bits;
    double of_value; /* as a share of the value: a few steps of the type */
    double of_scale; /* as a share of its neighbours, from which a sum near 0 takes its error */
} precisions[] = {
    [MUSTER_BF16] = {8, 0x1p-6, 0x1p-5},
    [MUSTER_F16] = {11, 0x1p-9, 0x1p-7},
    [MUSTER_F32] = {24, 0x1p-18, 0x1p-13},
    [MUSTER_F64] = {53, 0x1p-48, 0x1p-40},
};

static const struct float_sample empty_sample = {
    0, INT_MAX, INT_MAX, INT_MIN, .lowest = INFINITY, .highest = -INFINITY};

/* Adds one number to a sample's statistics, unless it is NaN or infinite. A large whole number
 * counts towards the precision only, and not the range or mean. */
static void sample_number(struct float_sample *sample, double value)
{
    if (!isfinite(value))
        return;
    int lowest_bit = 0;
    if (value != 0) {
        int exponent;
        int bits = 53 - __builtin_ctzll((uint64_t)(frexp(fabs(value), &exponent) * 0x1p53));
        lowest_bit = exponent - bits;
        sample->bits = MAX(sample->bits, bits);
        sample->lowest_bit = MIN(sample->lowest_bit, lowest_bit);
        sample->lowest_exponent = MIN(sample->lowest_exponent, exponent);
        sample->highest_exponent = MAX(sample->highest_exponent, exponent);
    }
    if (lowest_bit >= 0 && fabs(value) >= SMALLEST_FILL_VALUE)
        return;
    sample->lowest = MIN(sample->lowest, value);
    sample->highest = MAX(sample->highest, value);
    sample->total_magnitude += fabs(value);
    sample->count++;
}

/* Converts up to BLOCK_ELEMENTS of a cell's elements to doubles, from element `first` on, and
 * returns how many. */
static size_t read_block(const struct cell *cell, int64_t first, double out[static BLOCK_ELEMENTS])
{
    const struct column *column = cell->column;
    size_t count = (size_t)MIN(cell->count - first, BLOCK_ELEMENTS);
    numbers_to_doubles(column->type,
                       column->data + (size_t)(cell->first + first) * type_size(column->type),
                       count, out);
    for (size_t i = 0; column->element_valid && i < count; i++)
        if (!column_has_element(column, cell->first + first + (int64_t)i))
            out[i] = NAN;
    return count;
}

/* Adds each of a cell's numbers to the statistics of precision and scale in `sample`. */
static void sample_cell(struct float_sample *sample, const struct cell *cell)
{
    double values[BLOCK_ELEMENTS];
    for (int64_t first = 0; first < cell->count; first += BLOCK_ELEMENTS)
        for (size_t i = 0, count = read_block(cell, first, values); i < count; i++)
            sample_number(sample, values[i]);
}

struct float_sample rounding_sample_field(const struct table *table, size_t field)
{
    struct float_sample sample = empty_sample;
    int64_t left = SAMPLED_ELEMENTS;
    for (struct row_ref ref = {0}; left > 0 && ref.chunk < table->chunk_count; ref.chunk++) {
        for (ref.row = 0; left > 0 && ref.row < table->chunks[ref.chunk]->rows; ref.row++) {
            struct cell cell;
            if (table_is_masked(table, ref) || !table_cell(table, ref, field, &cell))
                continue;
            cell.count = MIN(cell.count, left);
            sample_cell(&sample, &cell);
            left -= cell.count;
        }
    }
    return sample;
}

/* The precision that the sampled values of a column of `type` really have: that of a narrower type,
 * if they look as though they were rounded to it. Values such as 0.5 and 100.25 fit a narrow type
 * too, but they are all multiples of one step, whereas rounded values that are smaller have finer
 * steps. */
static const struct precision *real_precision(const struct float_sample *sample, uint32_t type)
{
    bool has_one_step = sample->lowest_bit >= QUARTERS_BIT ||
                        (sample->highest_exponent - sample->lowest_exponent >= 2 &&
                         sample->lowest_bit >= sample->highest_exponent - sample->bits);
    if (type == MUSTER_BF16 || type == MUSTER_F16)
        return &precisions[type];
    if (!has_one_step && sample->bits == precisions[MUSTER_BF16].bits)
        return &precisions[MUSTER_BF16];
    if (!has_one_step && sample->bits == precisions[MUSTER_F16].bits)
        return &precisions[MUSTER_F16];
    bool fits_f32 =
        sample->bits <= precisions[MUSTER_F32].bits && sample->lowest_bit < QUARTERS_BIT;
    return &precisions[fits_f32 ? MUSTER_F32 : type];
}

/* How far apart two numbers may be: by the larger of `absolute` and `relative` times their
 * magnitude, but not at all while that is `exact_up_to` or less. */
struct tolerance {
    double absolute;
    double relative;
    double exact_up_to;
};

/* The mean magnitude of a sample's numbers, or 0 if it has none. */
static double mean_magnitude(const struct float_sample *sample)
{
    return sample->count ? sample->total_magnitude / (double)sample->count : 0;
}

/* Returns how far the numbers of cells `a` and `b` may differ and still count as equal up to
 * rounding. They belong to a column of the floating-point `type`, and `field` has that column's
 * statistics of precision and scale. */
static struct tolerance find_tolerance(const struct float_sample *field, uint32_t type,
                                       const struct cell *a, const struct cell *b)
{
    struct float_sample all = *field;
    all.total_magnitude = 0;
    all.count = 0;
    sample_cell(&all, a);
    sample_cell(&all, b);
    if (all.lowest_bit >= 0) { /* labels or counts, as far as the type can hold them */
        double limit = (double)float_exact_limit(type);
        return (struct tolerance){.relative = WHOLE_NUMBER_STEPS / limit, .exact_up_to = limit};
    }
    /* Values that lie close together, as timestamps do, mean something by their last digits. */
    double scale = MIN(MAX(mean_magnitude(field), mean_magnitude(&all)), all.highest - all.lowest);
    const struct precision *precision = real_precision(&all, type);
    return (struct tolerance){isfinite(scale) ? precision->of_scale * scale : 0,
                              precision->of_value};
}

/* Whether two numbers are equal, both NaN, or finite and within the tolerance. */
static bool are_close(double a, double b, const struct tolerance *tolerance)
{
    if (a == b || (isnan(a) && isnan(b)))
        return true;
    double magnitude = MAX(fabs(a), fabs(b));
    return isfinite(a) && isfinite(b) && magnitude > tolerance->exact_up_to &&
           fabs(a - b) <= MAX(tolerance->absolute, tolerance->relative * magnitude);
}

bool rounding_explains(const struct float_sample *field, uint32_t type, const struct cell *a,
                       const struct cell *b)
{
    if (!cells_same_shape(a, b))
        return false;
    struct tolerance tolerance = find_tolerance(field, type, a, b);
    double a_values[BLOCK_ELEMENTS];
    double b_values[BLOCK_ELEMENTS];
    for (int64_t first = 0; first < a->count; first += BLOCK_ELEMENTS) {
        read_block(a, first, a_values);
        for (size_t i = 0, count = read_block(b, first, b_values); i < count; i++)
            if (!are_close(a_values[i], b_values[i], &tolerance))
                return false;
    }
    return true;
}
