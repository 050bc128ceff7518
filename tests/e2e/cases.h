/* Five rows that many cases share. Their AUROC is 5/6. */
#ifndef TESTS_E2E_CASES_H
#define TESTS_E2E_CASES_H

#include "tests/support/c/harness.h"

#define AUROC METRIC("auroc(score, label)")
#define SAMPLE_AUROC (5.0 / 6)

/* Pushes `count` of the five rows, from row `first`. */
static inline void push_sample_rows(muster_dataset *dataset, int first, int count, bool with_ids)
{
    static const int64_t ids[] = {0, 1, 2, 3, 4};
    static const float scores[] = {.1F, .8F, .6F, .4F, .9F};
    static const int64_t labels[] = {0, 1, 0, 1, 1};
    const struct muster_column columns[] = {{"score", MUSTER_F32, scores + first},
                                            {"label", MUSTER_I64, labels + first},
                                            {"id", MUSTER_I64, ids + first}};
    OK(muster_push(dataset, count, columns, with_ids ? 3 : 2, NULL, &error));
}

#endif
