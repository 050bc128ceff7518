/* Which rows with one key may differ, and which make the dataset fail. */
#include <math.h>
#include <stdlib.h>

#include "tests/support/c/harness.h"

enum { WORLD = 4, MAX_ROWS = 16 };

static muster_worker *workers[WORLD];

/* Opens a new dataset on a rank, which is connected at its first use. */
static muster_dataset *open_as(int rank, int64_t step, struct muster_open_options options)
{
    if (!workers[rank])
        workers[rank] = connect_rank(rank, WORLD);
    options.struct_size = sizeof options;
    options.step = step;
    return open_on(workers[rank], "val", &options);
}

/* Pushes the batch that `text` begins with, and returns the rest. Each row is an id, which "*"
 * marks as padding and "-" masks. Its `sampled` value is one that no other row has. */
static const char *push_batch(muster_dataset *dataset, const char *text)
{
    static int64_t last_sample;
    int64_t ids[MAX_ROWS];
    int64_t sampled[MAX_ROWS];
    bool padding[MAX_ROWS];
    bool valid[MAX_ROWS];
    int64_t rows = 0;
    for (char *end; *text && *text != ',' && *text != '|';
         text = end + strspn(end, "*- "), rows++) {
        ids[rows] = strtol(text, &end, 10);
        sampled[rows] = ++last_sample;
        padding[rows] = *end == '*';
        valid[rows] = *end != '-';
    }
    struct muster_column columns[] = {{"id", MUSTER_I64, ids},
                                      {"sampled", MUSTER_I64, sampled},
                                      {"valid", MUSTER_BOOL, valid},
                                      {MUSTER_PADDING_COLUMN, MUSTER_BOOL, padding}};
    bool has_padding = memchr(padding, true, (size_t)rows);
    OK(muster_push(dataset, rows, columns, has_padding ? 4 : 3, NULL, &error));
    return text + (*text == ',');
}

/* Runs a pass in which "|" separates the ranks' batches, and "," one rank's. Returns its summary.
 */
static const struct muster_summary *run(const char *pushes, int64_t step,
                                        struct muster_open_options options)
{
    options.mask = "valid";
    options.ranks = 1;
    for (const char *at = pushes; *at; at++)
        options.ranks += *at == '|';
    muster_dataset *ranks[WORLD];
    for (int rank = 0; rank < options.ranks; rank++, pushes += *pushes == '|') {
        ranks[rank] = open_as(rank, step, options);
        while (*pushes && *pushes != '|')
            pushes = push_batch(ranks[rank], pushes);
    }
    finish_ranks(ranks, options.ranks);
    return muster_summary(await_partial(ranks[0]));
}

struct outcome {
    const char *pushes;
    int64_t rows;
    int64_t conflicts;
};

/* Requires a result of that many rows and conflicts, which is quiet and complete if it has none. */
static void check_outcome(const struct muster_summary *summary, struct outcome expected)
{
    if (summary->rows != expected.rows || summary->conflicts != expected.conflicts ||
        summary->complete != !expected.conflicts || summary->warning[0])
        fail_test(HERE, "%s: %d rows, %d conflicts; %s%s", expected.pushes, (int)summary->rows,
                  (int)summary->conflicts, summary->problem, summary->warning);
}

SERVED(conflicts, only_the_repeats_of_a_sampler_and_marked_rows_may_differ, LONG_LEASE)
{
    static const struct outcome cases[] = {
        /* DistributedSampler, in order and shuffled, and with one row in each push. */
        {"0 2,4|1 3,0", 5, 0},
        {"7 2|3 7|5 3|0 5", 5, 0},
        {"0,2,4|1,3,0", 5, 0},
        /* Accelerate fills whole batches, and an unbroken shard is filled from the first. */
        {"0 1 2,6 0 1|3 4 5,2 3 4", 7, 0},
        {"0 1 2|3 4 5|6 0 1", 7, 0},
        {"0- 1 2,6 0- 1|3 4 5,2 3 4", 6, 0},
        {"0,1,2,6,0,1|3,4,5,2,3,4", 7, 0},
        /* Datasets too small to give each rank a batch. */
        {"0|1|0|1", 2, 0},
        {"0 1 2 0|1 2 0 1", 3, 0},
        {"0 1|2 0|1 2|0 1", 3, 0},
        /* Shards that are padded with the dataset's last sample, or with their own. */
        {"0 1 2|3 4 4", 5, 0},
        {"0 1 2|3 4 8|5 6 8|7 8 8", 9, 0},
        {"0 1 2|3 4 4|5 6 6", 7, 0},
        /* Ranks that count from 0, or that take their rank within a host for their rank. */
        {"0 1|2 3|0 1|2 3", 4, 4},
        {"0 1 0 1|0 1 0 1", 2, 6},
        {"0,1,2,0,1|0,1,2,0,1", 3, 7},
        {"0 1 2|0 1 2", 3, 3},
        {"0|0", 1, 1},
        {"0 1 2|0 1", 3, 2},
        {"0 1 2|0", 3, 1},
        {"0 1 2|0 1 2-", 3, 2},
        {"0 1 2 3-|0 1 2 3-", 3, 3},
        /* Attempts at one sample, shards that overlap, and other ids that collide. */
        {"0 1 2 0", 3, 1},
        {"0 0|1 1", 2, 2},
        {"0 1 0|2 3 2", 4, 2},
        {"0 1 2|2 3 4", 5, 1},
        {"0 1 2|3 4 1", 5, 1},
        {"0 1 2|3 0 4", 5, 1},
        {"0 1 2|3 4 5 0", 6, 1},
        {"0 1 2|3 4 2", 5, 1},
        {"0 1 1|2 3 4", 5, 1},
        {"0 1,2 3,4 5,6 7,8 9|10 11,12 13,14 15,0 1,2 3", 16, 4},
        /* Marks excuse a copy wherever it is, drop no row that has none, and hide no conflict. */
        {"0 1 2|1* 3", 4, 0},
        {"0* 1* 2*|1 3*", 4, 0},
        {"0*|0*|0*", 1, 0},
        {"0* 1|0 2|0 3", 4, 1},
        {"0 1 2*|1 3 4*", 5, 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_outcome(run(cases[i].pushes, (int64_t)i + 1, (struct muster_open_options){0}),
                      cases[i]);
}

SERVED(conflicts, on_conflict_excuses_only_marked_rows, LONG_LEASE)
{
    struct muster_open_options warn = {.on_conflict = MUSTER_CONFLICT_WARN};
    struct muster_open_options strict = {.on_conflict = MUSTER_CONFLICT_ERROR};
    const struct muster_summary *summary = run("0 2 4|1 3 0", 1, warn);
    TRUE(summary->complete);
    CONTAINS(summary->warning, "id=0 on ranks 0 and 1");
    check_outcome(run("0 2 4|1 3 0", 2, strict), (struct outcome){"unmarked", 5, 1});
    check_outcome(run("0 2 4|1 3 0*", 3, strict), (struct outcome){"marked", 5, 0});
}

SERVED(conflicts, each_resumed_run_is_judged_by_itself, LONG_LEASE)
{
    static const struct outcome cases[][3] = {
        {{"0 1|2", 3, 0}, {"0 1,3|2 4", 5, 0}, {"4 3|0 5", 6, 0}},
        /* One rank got as far as its repeat, and the other did not. */
        {{"0 2|1 3,0", 4, 1}, {"4|", 5, 0}},
        {{"0 1,6 0|2 3|4 5,3 4", 7, 3}, {"||", 7, 0}},
        {{"0,1,2,6|3,4,5,2,3,4", 7, 3}, {"|", 7, 0}},
        {{"|1 3", 2, 0}, {"0 2,4|0", 5, 0}, {"|", 5, 0}},
        /* Some of a last batch's repeats are of resumed rows. */
        {{"|3 4 5", 3, 0}, {"0 1 2,6 0 1|2 3 4", 7, 0}},
        /* A rank had only repeats left, or only its repeats' originals were not pushed. */
        {{"|2 3,6 7", 4, 0}, {"0 1,4 5,8 9|0 1", 10, 0}},
        {{"0 1,6 7||4 5,1 2", 7, 1}, {"|2 3,8 0|", 9, 0}},
        /* The resumed run shows that the dataset is tiny, and that the ids did not collide. */
        {{"0 1 2 3|||0 1 2 3", 4, 4}, {"|4 5 6 7|8 9 10 11|", 12, 0}},
        {{"0 1||0 1|", 2, 2}, {"2|2|2|2", 3, 5}},
        {{"0 1|2 3|0 1|2 3", 4, 4}, {"|||", 4, 4}},
        {{"0 1 2|2 3 4", 5, 1}, {"|", 5, 1}},
        /* A rank repeats its own rows, which it has no cause to if it is alone. */
        {{"0 1,4 5,8 0|", 5, 1}, {"|2 3,6 7,1 2", 9, 0}},
        {{"0 1 2 0|", 3, 1}, {"|", 3, 0}},
        {{"0 1 2 0", 3, 1}, {"", 3, 1}},
        /* Ranks that count from 0 have little left. */
        {{"0 1,2 3|", 4, 0}, {"4 5|4", 6, 1}},
        {{"2 1 0 4|", 4, 0}, {"3|2 1 0 3", 5, 1}},
        /* A conflict stays one, and resumed rows hide no new one. */
        {{"0 1 2|0 1 2", 3, 3}, {"3|4", 5, 3}, {"|", 5, 3}},
        {{"0 1 2 3|0 1 2", 4, 3}, {"|", 4, 3}},
        {{"0 1 2 3|4 1", 5, 1}, {"|", 5, 1}},
        {{"0 1 2|", 3, 0}, {"0 1 2|0 1 2", 3, 3}},
    };
    struct muster_open_options resume = {.resume = true};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (size_t run_number = 0; run_number < 3 && cases[i][run_number].pushes; run_number++)
            check_outcome(run(cases[i][run_number].pushes, (int64_t)i + 1, resume),
                          cases[i][run_number]);
}

SERVED(conflicts, repeats_are_recognised_by_a_key_of_long_text_and_a_number, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(KEY("path", "part")));
    PUSH(ranks[0], 2, TEXT("path", "images/b.pngimages/b.png", 12, 24), I64("part", 1, 0),
         I64("x", 1, 2));
    PUSH(ranks[1], 2, TEXT("path", "images/a.pngimages/b.png", 12, 24), I64("part", 1, 1),
         I64("x", 3, 4));
    finish_ranks(ranks, 2);
    SAME_TEXT(render(await_result(ranks[0]), "x"), "3 2 1");
}

/* Has rank 0 push ids from 0 and rank 1 go on from there, `batch` at a time, but end in `repeats`
 * differing copies of rank 0's first rows. Returns the count of conflicts. */
static int64_t conflicts_of_long_shares(int64_t batch, int64_t repeats)
{
    enum { SHARE = 1000 };
    static int64_t step;
    struct muster_open_options options = {.ranks = 2};
    step++;
    muster_dataset *ranks[] = {open_as(0, step, options), open_as(1, step, options)};
    int64_t ids[2 * SHARE];
    int64_t sampled[2 * SHARE];
    for (int64_t i = 0; i < (int64_t)COUNT_OF(ids); i++) {
        ids[i] = i % ((int64_t)COUNT_OF(ids) - repeats);
        sampled[i] = i;
    }
    for (int64_t i = 0; i < (int64_t)COUNT_OF(ids); i += batch)
        PUSH(ranks[i / SHARE], batch, COLUMN("id", MUSTER_I64, ids + i),
             COLUMN("sampled", MUSTER_I64, sampled + i));
    finish_ranks(ranks, 2);
    return muster_summary(await_partial(ranks[0]))->conflicts;
}

SERVED(conflicts, repeats_must_be_few_though_the_pushes_do_not_show_the_batch, LONG_LEASE)
{
    EQUAL(conflicts_of_long_shares(250, 400), 0);
    EQUAL(conflicts_of_long_shares(250, 500), 500);
    EQUAL(conflicts_of_long_shares(1000, 127), 0);
    EQUAL(conflicts_of_long_shares(1000, 128), 128);
    EQUAL(conflicts_of_long_shares(1, 127), 0);
    EQUAL(conflicts_of_long_shares(1, 128), 128);
}

/* Has two ranks push the same three ids, each with its own values. Returns the count of conflicts.
 */
static int64_t conflicts_of_replicas(struct muster_column first, struct muster_column second)
{
    static int64_t step;
    struct muster_open_options options = {.ranks = 2};
    step++;
    muster_dataset *ranks[] = {open_as(0, step, options), open_as(1, step, options)};
    PUSH(ranks[0], 3, I64("id", 0, 1, 2), first);
    PUSH(ranks[1], 3, I64("id", 0, 1, 2), second);
    finish_ranks(ranks, 2);
    const struct muster_summary *summary = muster_summary(await_partial(ranks[0]));
    TRUE(summary->complete == !summary->conflicts && !summary->warning[0]);
    return summary->conflicts;
}

#define AGREE(first, second) EQUAL(conflicts_of_replicas(first, second), 0)
#define ONE_DIFFERS(first, second) EQUAL(conflicts_of_replicas(first, second), 1)
#define BITS(type, ...) COLUMN("x", type, VALUES(uint16_t, __VA_ARGS__))
#define PAIRS(...)                                                                                 \
    COLUMN("x", MUSTER_F32, VALUES(float, __VA_ARGS__), .ndim = 1, .shape = VALUES(int64_t, 2))

SERVED(conflicts, floats_may_differ_by_the_rounding_of_the_precision_that_they_have, LONG_LEASE)
{
    AGREE(F32("x", 10, .3F, -7.1F), F32("x", 10.000002F, .3000001F, -7.10005F));
    AGREE(F32("x", 1, 1, 1), F32("x", 1.000001F, 1, 1));
    AGREE(F32("x", 0, NAN, INFINITY), F32("x", -0.F, -NAN, INFINITY));
    AGREE(F64("x", .1, .2, .3), F64("x", .1, .2, .1 + .2));
    AGREE(BITS(MUSTER_BF16, 0x3F81, 0x4049, 0x43FA), BITS(MUSTER_BF16, 0x3F82, 0x4048, 0x43FB));
    AGREE(BITS(MUSTER_F16, 0x3C01, 0x4248, 0x3555), BITS(MUSTER_F16, 0x3C02, 0x4247, 0x3555));
    AGREE(F32("x", 1e8F, 3e8F, 2e9F), F32("x", 1.0000002e8F, 3e8F, 2e9F));
    /* An f32 in a double, and a bf16 in a float. */
    AGREE(F64("x", .1F, .7F, 2.3F), F64("x", .1000001F, .7F, 2.300001F));
    AGREE(F32("x", 0x1.02p0F, 0x1.92p1F, 0x1.56p-2F), F32("x", 0x1.04p0F, 0x1.90p1F, 0x1.56p-2F));
    /* Noise near 0, beside the column's other values or the cell's. */
    AGREE(F32("x", 10, 0, 0), F32("x", 10, 1e-7F, -2e-6F));
    AGREE(PAIRS(5.3F, 1e-7F, 0, 0, 0, 0), PAIRS(5.3F, -1e-4F, 0, 0, 0, 0));

    ONE_DIFFERS(F32("x", .1F, .2F, .3F), F32("x", .1F, .2F, .301F));
    ONE_DIFFERS(F64("x", .1, .2, .3), F64("x", .1, .2, .3000001));
    ONE_DIFFERS(F32("x", 1e-9F, 2e-9F, 3e-9F), F32("x", 1e-9F, 2e-9F, 4e-9F));
    ONE_DIFFERS(BITS(MUSTER_BF16, 0x3F81, 0x4049, 0x3E00),
                BITS(MUSTER_BF16, 0x3F81, 0x4059, 0x3E00));
    ONE_DIFFERS(F32("x", 1.5F, 2, NAN), F32("x", 1.5F, 2, 3));
    ONE_DIFFERS(F32("x", 1.5F, 2, INFINITY), F32("x", 1.5F, 2, 3e38F));
    /* Labels, counts, ratings and timestamps. */
    ONE_DIFFERS(F32("x", 0, 999, 200), F32("x", 0, 999, 201));
    ONE_DIFFERS(F32("x", 5e6F, 6e6F, 7e6F), F32("x", 5e6F, 6e6F, 7000001));
    ONE_DIFFERS(BITS(MUSTER_BF16, 0, 0x3F80, 0x4348), BITS(MUSTER_BF16, 0, 0x3F80, 0x4349));
    ONE_DIFFERS(F32("x", 1, 64.5F, 100.5F), F32("x", 1, 64.5F, 101));
    ONE_DIFFERS(F32("x", 3 / 256.F, .5F, 255 / 256.F), F32("x", 3 / 256.F, .5F, 254 / 256.F));
    ONE_DIFFERS(F64("x", 1.7e9 + .1, 1.71e9, 1.72e9), F64("x", 1.7e9 + .101, 1.71e9, 1.72e9));
    ONE_DIFFERS(F32("x", 1.7e9F, 1.71e9F, 1.72e9F), F32("x", 1.7e9F + 3600, 1.71e9F, 1.72e9F));
    /* A fill value is no measure of its neighbours. */
    ONE_DIFFERS(PAIRS(-1e9F, .3F, -1e9F, .5F, 1, 2), PAIRS(-1e9F, .4F, -1e9F, .5F, 1, 2));
}
