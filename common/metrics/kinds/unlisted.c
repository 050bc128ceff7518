#include "common/metrics/kinds/unlisted.h"

#include "common/columns/cells.h"
#include "common/columns/logical.h"
#include "common/columns/number.h"

int unlisted_check_lists(const struct scoring *scoring, const struct candidates *candidates,
                         enum doubted_lists doubts, struct muster_error *error)
{
    if (doubts == DOUBTS_NO_LISTS || scoring->slice || scoring->preview ||
        scoring->call->from_format_1 || scoring->call->has & (ARG(RELEVANT) | ARG(IDEAL)))
        return 0;
    size_t k = (size_t)scoring_option(scoring, ARG_K);
    size_t longest = 0;
    for (size_t query = 0; query < candidates->queries; query++)
        longest = MAX(longest, candidates->starts[query + 1] - candidates->starts[query]);
    if (longest == 0 || longest > k || (longest < k && doubts == DOUBTS_LISTS_OF_K))
        return 0;
    return FAIL(error, MUSTER_E_INVALID,
                "no list is longer than k=%zu, so the lists may lack relevant items; give %s"
                "relevant= a column with each query's count of them, or if they lack none, %s",
                k,
                kind_takes(scoring->call->kind, ARG_IDEAL)
                    ? "ideal= a column that lists all of a query's grades, or "
                    : "",
                doubts == DOUBTS_LISTS_OF_K ? "leave out k=" : "lower k=");
}

bool unlisted_grades_are_unknown(const struct scoring *scoring, const struct candidates *candidates)
{
    /* Later rows may bring the items that a list lacks so far. */
    if (!scoring_has(scoring, ARG_RELEVANT) || scoring->call->from_format_1 ||
        (scoring->preview && candidates->grouped))
        return false;
    for (size_t i = 0; i < candidates->starts[candidates->queries]; i++)
        if (relevance_of(candidates->items[i]) != 0 && relevance_of(candidates->items[i]) != 1)
            return true;
    return false;
}

/* Finds a row's value of the `ideal=` column. Returns false if it is missing. */
static bool find_grades(const struct scoring *ordered, size_t row, struct cell *cell)
{
    const struct table *table = ordered->table;
    return table_cell(table, table->rows[row], table->sources[ordered->fields[ARG_IDEAL]].field,
                      cell);
}

size_t unlisted_count_grades(const struct scoring *ordered, const struct candidates *candidates,
                             size_t index)
{
    struct cell cell;
    return scoring_has(ordered, ARG_IDEAL) &&
                   find_grades(ordered, candidates_first_row(candidates, index), &cell)
               ? (size_t)cell.count
               : 0;
}

/* Converts a cell's numbers or decimals to doubles. Returns false if one is missing. */
static bool read_numbers(const struct cell *cell, double *out)
{
    size_t size;
    numbers_to_doubles(cell->column->type, cell_bytes(cell, &size), (size_t)cell->count, out);
    for (int64_t i = 0; i < cell->count; i++) {
        if (!column_has_element(cell->column, cell->first + i))
            return false;
        if (logical_is_decimal(cell->column->logical))
            out[i] = logical_decimal_to_double(cell->column, cell->first + i);
    }
    return true;
}

/* Copies the values that query number `index` has in the `ideal=` column to `out`. Fails unless
 * all of its rows have the same ones. */
static int read_judged_grades(const struct scoring *ordered, const struct candidates *candidates,
                              size_t index, double *out, struct muster_error *error)
{
    size_t first_row = candidates_first_row(candidates, index);
    struct cell first = {0};
    for (size_t row = first_row; row < candidates_first_row(candidates, index + 1); row++) {
        struct cell cell;
        if (!find_grades(ordered, row, &cell))
            return FAIL_IN_ROW(error, ordered, ARG_IDEAL, (int64_t)row, "is missing");
        if (first.column && !cells_same_bits(&first, &cell))
            return FAIL_IN_ROW(error, ordered, ARG_IDEAL, (int64_t)row,
                               "differs from another row of the same query");
        if (!first.column && !read_numbers(&cell, out))
            return FAIL_IN_ROW(error, ordered, ARG_IDEAL, (int64_t)row,
                               "has a missing element; leave it out of the list");
        first = cell;
    }
    return 0;
}

/* Whether `count` ascending grades are as many as a query's relevant candidates, and reach as high
 * up to the rounding of a 16-bit float. */
static bool could_hold_listed_grades(const struct query *query, const uint64_t *grades,
                                     size_t count)
{
    double highest = count ? double_from_bits(grades[count - 1]) : 0;
    for (size_t i = 0; i < query->count; i++)
        if (relevance_of(query->candidates[i]) > highest * (1 + 0x1p-7))
            return false;
    return count >= query->found;
}

int unlisted_load_grades(const struct candidates *candidates, size_t index, struct query *query,
                         struct buffer *scratch, struct muster_error *error)
{
    const struct scoring *ordered = query->scoring;
    bool is_judged = scoring_has(ordered, ARG_IDEAL);
    size_t count = is_judged ? unlisted_count_grades(ordered, candidates, index) : query->count;
    uint64_t *grades = buffer_reserve(scratch, count * (2 * sizeof *grades + sizeof(double)));
    if (!grades)
        return FAIL_MEMORY(error);
    double *judged = (double *)(grades + 2 * count);
    if (is_judged)
        TRY(read_judged_grades(ordered, candidates, index, judged, error));
    int64_t row = (int64_t)candidates_first_row(candidates, index);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        double grade = is_judged ? judged[i] : relevance_of(query->candidates[i]);
        if (grade <= 0 || scoring_ignores(ordered, grade))
            continue;
        if (!isfinite(grade))
            return FAIL_IN_ROW(error, ordered, ARG_IDEAL, row, "holds %g, which is no grade",
                               grade);
        grades[kept++] = double_to_bits(grade);
    }
    sort_u64(ordered->pool, grades, grades + count, kept); /* positive doubles sort as their bits */
    if (is_judged && !could_hold_listed_grades(query, grades, kept))
        return FAIL_IN_ROW(error, ordered, ARG_IDEAL, row,
                           "has fewer or lower grades than the query's list; it must hold the "
                           "grades of retrieved items too");
    query->grades = grades;
    query->grade_count = kept;
    query->relevant = MAX(query->relevant, kept);
    return 0;
}
