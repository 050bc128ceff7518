/* What the answer should be, worked out in the plainest way from what the ranks pushed. */
#include "tests/simulation/job.h"

size_t model_blob(int64_t tag, uint8_t *out)
{
    uint64_t hash = scramble((uint64_t)tag);
    /* Mostly small, so that many frames share the ring; now and then larger than it. */
    size_t size = (hash >> 32) % (hash % 150 == 0 ? MAX_BLOB_BYTES : 200);
    for (size_t i = 0; i < size; i++)
        out[i] = (uint8_t)((hash >> i % 8 * 8) + i / 8);
    return size;
}

static bool matches(size_t pass, size_t victim_pushes, const struct pass_record *seen)
{
    struct buffer rows = {0};
    for (int rank = 0; rank < plan.rank_count; rank++) {
        const struct pass_record *record = &plan.ranks[rank].records[pass];
        for (size_t i = 0; i < (rank == plan.victim ? victim_pushes : record->push_count); i++)
            buffer_append(&rows, record->pushes[i].rows,
                          record->pushes[i].count * sizeof(struct row));
    }
    size_t pushed = rows.size / sizeof(struct row);
    struct buffer expected = {0};
    if (!plan.keyed[pass])
        buffer_append(&expected, rows.data, rows.size);
    for (int64_t id = 0; plan.keyed[pass] && id < ID_RANGE; id++) {
        size_t first = 0;
        while (first < pushed && ((struct row *)rows.data)[first].id != id)
            first++;
        if (first < pushed)
            buffer_append(&expected, (struct row *)rows.data + first, sizeof(struct row));
    }
    bool same = expected.size == seen->rows_read.size &&
                (size_t)seen->duplicates == pushed - expected.size / sizeof(struct row) &&
                (!expected.size || memcmp(expected.data, seen->rows_read.data, expected.size) == 0);
    buffer_free(&rows);
    buffer_free(&expected);
    return same;
}

/* Of a killed rank there must be every acknowledged push, and may be some that came after. */
static void check_result(size_t pass, const struct pass_record *seen, int reader)
{
    size_t least = 0;
    size_t most = 0;
    if (plan.victim >= 0) {
        const struct rank *victim = &plan.ranks[plan.victim];
        const struct pass_record *record = &victim->records[pass];
        CHECK(!seen->complete || record->finished, "pass %zu is complete without its victim", pass);
        most = record->push_count;
        while (least < most &&
               (seen->complete || record->pushes[least].end <= victim->client.uplink.stored))
            least++;
    }
    CHECK(seen->complete || plan.victim >= 0, "pass %zu is incomplete for no reason", pass);
    while (least <= most && !matches(pass, least, seen))
        least++;
    CHECK(least <= most, "rank %d read rows of pass %zu that differ from the model's", reader,
          pass);
}

void model_check(void)
{
    for (int rank = 0; rank < plan.rank_count; rank++)
        for (size_t pass = 0; pass < plan.pass_count; pass++)
            if (plan.ranks[rank].records[pass].has_result)
                check_result(pass, &plan.ranks[rank].records[pass], rank);
}
