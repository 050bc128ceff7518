/* Every kind of column comes back as it was pushed. */
#include <pthread.h>

#include "tests/support/c/harness.h"

SERVED(columns, text_comes_back_byte_for_byte, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, NULL);
    PUSH(ranks[0], 2, I64("id", 0, 1), TEXT("text", "\xC3\xA9", 2, 2));
    PUSH(ranks[1], 1, I64("id", 2), TEXT("text", "a\0b", 3));
    finish_ranks(ranks, 2);
    SAME_TEXT(render(await_result(ranks[0]), "text"), "\"\xC3\xA9\" \"\" \"a\\x00b\"");
}

static muster_result *finish_and_await(muster_dataset *dataset)
{
    finish_ranks(&dataset, 1);
    return await_result(dataset);
}

SERVED(columns, ragged_rows_keep_their_lengths, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, 3, I64("id", 2, 0, 1),
         COLUMN("tokens", MUSTER_I32, VALUES(int32_t, 5, 6, 7, 8, 9, 10), MUSTER_RAGGED, 1,
                VALUES(int64_t, 0, 2, 4)));
    SAME_TEXT(render(finish_and_await(dataset), "tokens"), "[5,6] [7,8,9,10] []");
}

SERVED(columns, shapes_may_differ_between_pushes_and_an_empty_row_stays, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    const int64_t *values = VALUES(int64_t, 1, 2, 3, 4);
    PUSH(dataset, 1, COLUMN("boxes", MUSTER_NULL, .ndim = 1, .shape = VALUES(int64_t, 0)));
    PUSH(dataset, 1,
         COLUMN("boxes", MUSTER_I64, values, .ndim = 2, .shape = VALUES(int64_t, 2, 2)));
    PUSH(dataset, 1, COLUMN("boxes", MUSTER_I64, .ndim = 2, .shape = VALUES(int64_t, 0, 2)));
    PUSH(dataset, 2,
         COLUMN("boxes", MUSTER_I64, values, .ndim = 2, .shape = VALUES(int64_t, 1, 2),
                .valid = VALUES(uint8_t, 0, 1)));
    muster_result *result = finish_and_await(dataset);
    SAME_TEXT(render(result, "boxes"), "[] [[1,2],[3,4]] [] null [[3,4]]");
    const struct muster_field *field = muster_summary(result)->fields;
    TRUE(field->shape[0] == -1 && field->shape[1] == 2 && field->has_missing);
}

SERVED(columns, a_logical_type_and_missing_elements_come_back, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, 1,
         COLUMN("at", MUSTER_I64, VALUES(int64_t, 5, 6), .ndim = 1, .shape = VALUES(int64_t, 2),
                .logical_type = "tsm:Asia/Tokyo", .element_valid = VALUES(uint8_t, 1, 0)));
    muster_result *result = finish_and_await(dataset);
    const struct muster_field *field = muster_summary(result)->fields;
    SAME_TEXT(field->logical_type, "tsm:Asia/Tokyo");
    EQUAL(field->flags, MUSTER_FIELD_MISSING_ELEMENTS);
    struct muster_batch *batch;
    OK(muster_read(result, 0, NULL, 0, &batch, &error));
    SAME_TEXT(batch->columns->logical_type, "tsm:Asia/Tokyo");
    TRUE(batch->columns->element_valid[0] && !batch->columns->element_valid[1]);
    EQUAL(*(const int64_t *)batch->columns->data, 5);
    muster_batch_free(batch);
}

SERVED(columns, dicts_nest_and_may_lack_keys_or_be_missing, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, 1, I64("s.dice", 1), I64("s.deep.mAP@0\\.5", 2), BOOL("ok", 1));
    PUSH(dataset, 1, BOOL("ok", 0), COLUMN("s", MUSTER_NULL));
    PUSH(dataset, 2, COLUMN("s", MUSTER_DICT, .valid = VALUES(uint8_t, 1, 0)), I64("s.dice", 3, 0));
    SAME_TEXT(render(finish_and_await(dataset), NULL),
              "{s:{dice:1,deep:{mAP@0.5:2}},ok:true} {s:null,ok:false} "
              "{s:{dice:3,deep:null},ok:null} {s:null,ok:null}");
}

SERVED(columns, a_repeated_value_stands_for_every_row, LONG_LEASE)
{
    muster_dataset *dataset =
        open_on(connect_rank(0, 1), "val", MUSTER_OPEN_OPTIONS(KEY("site", "id")));
    struct muster_column site = TEXT("site", "b", 1);
    site.flags = MUSTER_REPEAT;
    PUSH(dataset, 2, site, I64("id", 1, 0));
    PUSH(dataset, 1, TEXT("site", "a", 1), I64("id", 1));
    SAME_TEXT(render(finish_and_await(dataset), NULL),
              "{site:\"a\",id:1} {site:\"b\",id:0} {site:\"b\",id:1}");
}

SERVED(columns, loose_integers_widen_when_another_rank_has_floats, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, NULL);
    PUSH(ranks[0], 2, I64("id", 0, 1),
         COLUMN("x", MUSTER_I64, VALUES(int64_t, 1, -2), MUSTER_WIDEN));
    PUSH(ranks[1], 2, I64("id", 1, 2), F64("x", -2, .5));
    finish_ranks(ranks, 2);
    muster_result *result = await_result(ranks[0]);
    SAME_TEXT(render(result, "x"), "1.00 -2.00 0.500");
    EQUAL(muster_summary(result)->conflicts, 0);
}

SERVED(columns, what_lies_under_a_missing_row_does_not_hinder_widening, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, 2,
         COLUMN("x", MUSTER_I64, VALUES(int64_t, INT64_MAX, 1), MUSTER_WIDEN,
                .valid = VALUES(uint8_t, 0, 1)));
    PUSH(dataset, 1, F32("x", .5F));
    SAME_TEXT(render(finish_and_await(dataset), "x"), "null 1.00 0.500");
}

SERVED(columns, every_number_type_keeps_every_bit, LONG_LEASE)
{
    static const size_t sizes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
    uint64_t bits[6];
    for (size_t i = 0; i < COUNT_OF(bits); i++)
        bits[i] = i ? scramble(i) : UINT64_MAX; /* a NaN with a payload, in every float type */
    muster_worker *worker = connect_rank(0, 1);
    for (uint32_t type = MUSTER_BOOL; type <= MUSTER_F64; type++) {
        muster_dataset *dataset = open_on(worker, "val", NULL);
        PUSH(dataset, 2, I64("id", 0, 1),
             COLUMN("x", type, bits, .ndim = 1, .shape = VALUES(int64_t, 3)));
        struct muster_batch *batch = NULL;
        OK(muster_read(finish_and_await(dataset), 0, VALUES(uint32_t, 1), 1, &batch, &error));
        TRUE(batch->rows == 2 && batch->column_count == 1 && batch->columns->type == type);
        TRUE(memcmp(batch->columns->data, bits, 6 * sizes[type]) == 0);
        muster_batch_free(batch);
    }
}

SERVED(columns, an_empty_push_leaves_no_trace, LONG_LEASE)
{
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, 0, COLUMN("id", MUSTER_F32));
    PUSH(dataset, 1, I64("id", 3));
    SAME_TEXT(render(finish_and_await(dataset), NULL), "{id:3}");
}

SERVED(columns, a_result_outlives_its_worker_but_its_rows_do_not, LONG_LEASE)
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *dataset = open_on(worker, "val", NULL);
    PUSH(dataset, 1, I64("id", 3));
    muster_result *result = finish_and_await(dataset);
    OK(try_close(worker));
    EQUAL(muster_summary(result)->rows, 1);
    struct muster_batch *batch;
    FAILS(muster_read(result, 0, NULL, 0, &batch, &error), MUSTER_E_DISCONNECTED, "closed");
}

enum { THREADS = 4, PUSHES_EACH = 5000 };

/* A thread's body: pushes PUSHES_EACH rows, with ids that no other thread takes. */
static void *push_many(void *dataset)
{
    static _Atomic int64_t next_id;
    for (int i = 0; i < PUSHES_EACH; i++) {
        int64_t id = next_id++;
        if (muster_push(dataset, 1, &COLUMN("id", MUSTER_I64, &id), 1, NULL, NULL) != 0)
            break;
    }
    return NULL;
}

SERVED(columns, threads_may_push_at_once, LONG_LEASE)
{
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = 1 << 16));
    muster_dataset *dataset = open_on(
        worker, "val", MUSTER_OPEN_OPTIONS(.expected_rows = (int64_t)THREADS * PUSHES_EACH));
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        EQUAL(pthread_create(&threads[i], NULL, push_many, dataset), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    EQUAL(muster_summary(finish_and_await(dataset))->duplicates, 0);
}
