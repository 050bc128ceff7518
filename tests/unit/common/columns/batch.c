#include "common/columns/batch.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/wire/protocol.h"
#include "tests/support/c/expect.h"

static struct buffer encoded;

static void append(struct sink *sink, const void *bytes, size_t size)
{
    (void)sink;
    buffer_append(&encoded, bytes, size);
}

static void encode_sample(void)
{
    const struct muster_column given[] = {
        {"n", MUSTER_I16, (const int16_t[]){1, 2, 3}, .valid = (const uint8_t[]){1, 0, 1}},
        {"words", MUSTER_TEXT, "abcdef", MUSTER_RAGGED, 1, (const int64_t[]){2, 0, 1},
         (const int64_t[]){0, 1, 3, 6}},
        {"m", MUSTER_F32, (const float[]){1, 2}, MUSTER_REPEAT, 2, (const int64_t[]){1, 2}},
        {"price", MUSTER_TEXT, "-0.5", MUSTER_REPEAT, 1, (const int64_t[]){2},
         (const int64_t[]){0, 4, 4}, .logical_type = "d:3,2",
         .element_valid = (const uint8_t[]){1, 0}},
    };
    struct column columns[COUNT_OF(given)];
    for (size_t i = 0; i < COUNT_OF(given); i++)
        OK(column_adopt(&given[i], 3, &columns[i], &error));
    batch_encode(3, columns, COUNT_OF(columns), &(struct sink){.write = append});
    EQUAL(encoded.size, batch_size(3, columns, COUNT_OF(columns)));
}

Test(batch, decodes_to_what_was_encoded)
{
    encode_sample();
    struct column columns[4];
    OK(batch_decode_columns(encoded.data, encoded.size, columns, &error));
    struct cell cell;
    size_t size;
    TRUE(!column_cell(&columns[0], 1, &cell));
    TRUE(column_cell(&columns[1], 2, &cell) && cell.count == 1);
    TRUE(memcmp(cell_bytes(&cell, &size), "def", 3) == 0 && size == 3);
    TRUE(column_cell(&columns[2], 2, &cell) && cell.first == 0 && cell.count == 2);
    SAME_TEXT(columns[3].logical, "d:3,2");
    TRUE(column_has_element(&columns[3], 0) && !column_has_element(&columns[3], 1));
}

/* Decodes a copy with no slack after it, and checks that every cell lies inside the copy. */
static bool decodes_safely(const uint8_t *bytes, size_t size)
{
    static struct column columns[MAX_COLUMNS];
    uint8_t *copy = malloc(size + !size);
    TRUE(copy);
    memcpy(copy, bytes, size);
    struct batch_header header;
    bool accepted = batch_decode_header(copy, size, &header, NULL) == 0 &&
                    batch_decode_columns(copy, size, columns, NULL) == 0;
    for (size_t i = 0; accepted && i < header.column_count; i++) {
        for (int64_t row = 0; row < MIN(header.rows, 8); row++) {
            struct cell cell;
            size_t cell_size;
            if (column_cell(&columns[i], row, &cell)) {
                const uint8_t *start = cell_bytes(&cell, &cell_size);
                TRUE(start >= copy && cell_size <= size && start + cell_size <= copy + size);
            }
        }
    }
    free(copy);
    return accepted;
}

Test(batch, no_truncation_is_accepted_and_no_corruption_escapes_the_bytes)
{
    encode_sample();
    for (size_t size = 0; size < encoded.size; size++)
        TRUE(!decodes_safely(encoded.data, size));
    for (size_t at = 0; at < encoded.size; at++) {
        uint8_t original = encoded.data[at];
        for (int value = 0; value < 256; value++) {
            encoded.data[at] = (uint8_t)value;
            decodes_safely(encoded.data, encoded.size);
        }
        encoded.data[at] = original;
    }
}

static int admit(struct schema *schema, const char *name, uint8_t type, int64_t loose_integer)
{
    static const int64_t zero;
    struct column column = {name, (const uint8_t *)&zero, .elements = 1, .type = type};
    if (loose_integer)
        column = (struct column){name, (const uint8_t *)&loose_integer, .elements = 1,
                                 .type = MUSTER_I64, .flags = MUSTER_WIDEN};
    uint16_t index;
    return schema_admit(schema, &column, 1, 0, &index, &error);
}

Test(schema, loose_integers_widen_only_where_that_is_exact)
{
    struct schema schema = {.key = &(struct key_spec){0}};
    OK(admit(&schema, "a", MUSTER_F32, 0));
    OK(admit(&schema, "a", 0, -(1 << 24)));
    FAILS(admit(&schema, "a", 0, (1 << 24) + 1), MUSTER_E_MISMATCH, "too large to widen exactly");
    OK(admit(&schema, "b", 0, ((int64_t)1 << 53) + 1));
    OK(admit(&schema, "b", 0, 1));
    FAILS(admit(&schema, "b", MUSTER_F64, 0), MUSTER_E_MISMATCH, "too large to widen exactly");
    OK(admit(&schema, "c", 0, 1));
    OK(admit(&schema, "c", MUSTER_I64, 0));
    FAILS(admit(&schema, "c", MUSTER_F64, 0), MUSTER_E_MISMATCH, "is f64 on rank 0, but was i64");
    schema_free(&schema);
}

Test(schema, columns_and_nesting_may_reach_their_limits_but_not_pass_them)
{
    struct schema schema = {.key = &(struct key_spec){0}};
    FAILS(admit(&schema, "a.b.c.d.e.f.g.h.i.j.k.l.m.n.o.p.q", MUSTER_U8, 0), MUSTER_E_LIMIT, "16");
    OK(admit(&schema, "a.b.c.d.e.f.g.h.i.j.k.l.m.n.o.p", MUSTER_U8, 0));
    while (schema.count < MAX_COLUMNS) {
        char name[32];
        snprintf(name, sizeof name, "%zu", schema.count);
        OK(admit(&schema, name, MUSTER_U8, 0));
    }
    FAILS(admit(&schema, "more", MUSTER_U8, 0), MUSTER_E_LIMIT, "4096");
    schema_free(&schema);
}

Test(codec, a_cut_message_fails_and_a_longer_one_does_not)
{
    struct open_request sent = {1,
                                "val",
                                3,
                                {.count = 1, .names = {"k"}},
                                .metric_count = 1,
                                .metrics = &(struct muster_metric_spec){"m", "auroc(a, b)"}};
    struct codec writer = codec_writer(&encoded);
    open_request_codec(&writer, &sent);
    size_t whole = encoded.size;
    buffer_append(&encoded, "from a later version", 20);
    for (size_t size = 0; size <= encoded.size; size++) {
        struct open_request got = {0};
        struct codec reader = codec_reader(encoded.data, size);
        open_request_codec(&reader, &got);
        EQUAL(reader.failed, size < whole);
        if (!reader.failed)
            SAME_TEXT(got.metrics[0].expression, "auroc(a, b)");
        codec_free(&reader);
    }
}
