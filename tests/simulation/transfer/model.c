/* What the answer should be, worked out in the plainest way from what the ranks pushed. */
#include "tests/simulation/transfer/job.h"

/* Whether `seen` has all that was pushed, if the victim made only its first `victim_pushes`. */
static bool matches(size_t pass, size_t victim_pushes, const struct pass_record *seen)
{
    struct buffer rows = {0};
    REQUIRE(buffer_reserve(&rows, 1), "out of memory");
    for (int rank = 0; rank < plan.rank_count; rank++) {
        const struct pass_record *record = &plan.ranks[rank].records[pass];
        for (size_t i = 0; i < (rank == plan.victim ? victim_pushes : record->push_count); i++)
            buffer_append(&rows, record->pushes[i].rows,
                          record->pushes[i].count * sizeof(struct row));
    }
    size_t pushed = rows.size / sizeof(struct row);
    size_t count = plan.keyed[pass] ? rows_deduplicate((struct row *)rows.data, pushed) : pushed;
    bool same = count * sizeof(struct row) == seen->rows_read.size &&
                (size_t)seen->duplicates == pushed - count &&
                (!seen->rows_read.size ||
                 memcmp(rows.data, seen->rows_read.data, seen->rows_read.size) == 0);
    buffer_free(&rows);
    return same;
}

/* Of a killed rank there must be every acknowledged push, and may be some that came after. */
static void check_result(size_t pass, const struct pass_record *seen, int reader)
{
    REQUIRE(!seen->complete || (int)pass != plan.lost_pass,
            "pass %zu has lost rows, and is complete", pass);
    if (plan.has_lost_write && !seen->complete)
        return;
    size_t least = 0;
    size_t most = 0;
    if (plan.victim >= 0) {
        const struct rank *victim = &plan.ranks[plan.victim];
        const struct pass_record *record = &victim->records[pass];
        REQUIRE(!seen->complete || record->finished, "pass %zu is complete without its victim",
                pass);
        most = record->push_count;
        while (least < most && (seen->complete ||
                                record->pushes[least].end <= victim->process->client.uplink.stored))
            least++;
    }
    REQUIRE(seen->complete || plan.victim >= 0, "pass %zu is incomplete for no reason", pass);
    if (!seen->complete)
        world_count("partial results");
    while (least <= most && !matches(pass, least, seen))
        least++;
    REQUIRE(least <= most, "rank %d read rows of pass %zu that differ from the model's", reader,
            pass);
}

void transfer_check_results(void)
{
    for (int rank = 0; rank < plan.rank_count; rank++)
        for (size_t pass = 0; pass < plan.pass_count; pass++)
            if (plan.ranks[rank].records[pass].has_result)
                check_result(pass, &plan.ranks[rank].records[pass], rank);
}
