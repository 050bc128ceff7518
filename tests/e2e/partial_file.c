/* The claim by which one rank at a time writes the rows of a failed dataset. */
#include "tests/support/c/harness.h"

static int try_claim(muster_dataset *dataset, uint32_t claim, int64_t timeout_ms)
{
    muster_result *rows = NULL;
    int status = muster_claim_partial(dataset, claim, timeout_ms, &rows, &error);
    muster_result_free(rows);
    return status;
}

static muster_result *claim_rows(muster_dataset *dataset, int64_t count)
{
    muster_result *rows;
    OK(muster_claim_partial(dataset, MUSTER_CLAIM_OFFER, DEADLINE_MS, &rows, &error));
    EQUAL(muster_summary(rows)->rows, count);
    return rows;
}

SERVED(partial_file, one_rank_writes_at_a_time_and_again_only_for_new_rows, LONG_LEASE)
{
    char note[MUSTER_NOTE_SIZE];
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, NULL);
    PUSH(ranks[0], 2, I64("id", 0, 1));
    OK(muster_abort(ranks[0], "", &error));
    FAILS(try_claim(ranks[1], MUSTER_CLAIM_ASK, DEADLINE_MS), MUSTER_E_NOT_FOUND, "no rows");

    muster_result *rows = claim_rows(ranks[0], 2);
    FAILS(try_claim(ranks[1], MUSTER_CLAIM_OFFER, 50), MUSTER_E_TIMEOUT, "to be saved");
    muster_result_free(rows); /* unwritten, so the other rank takes over */
    rows = claim_rows(ranks[1], 2);
    OK(muster_note_partial(ranks[1], rows, "in a file", DEADLINE_MS, note, &error));
    muster_result_free(rows);
    FAILS(try_claim(ranks[0], MUSTER_CLAIM_OFFER, DEADLINE_MS), MUSTER_E_NOT_FOUND, "no rows");
    OK(muster_note_partial(ranks[0], NULL, NULL, DEADLINE_MS, note, &error));
    CONTAINS(note, "in a file");

    PUSH(ranks[1], 1, I64("id", 2));
    finish_ranks(ranks + 1, 1);
    rows = claim_rows(ranks[1], 3);
    muster_dataset_free(ranks[1]); /* which also ends its claim */
    muster_result_free(claim_rows(ranks[0], 3));
    muster_result_free(rows);
}

SERVED(partial_file, a_conflict_keeps_every_copy_but_those_that_the_mask_drops, LONG_LEASE)
{
    muster_dataset *ranks[2];
    open_ranks(ranks, 2, MUSTER_OPEN_OPTIONS(.mask = "real", .on_conflict = MUSTER_CONFLICT_ERROR));
    for (int64_t rank = 0; rank < 2; rank++)
        PUSH(ranks[rank], 3, I64("id", 5, 900, 7), I64("x", rank, rank, 0), BOOL("real", 1, 1, 0));
    finish_ranks(ranks, 2);
    muster_result *rows;
    FAILS(muster_wait(ranks[0], DEADLINE_MS, 0, &rows, &error), MUSTER_E_CONFLICT, "differed");
    rows = claim_rows(ranks[0], 4);
    EQUAL(muster_summary(rows)->conflicts, 2);
    muster_result_free(rows);
}
