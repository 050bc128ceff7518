#include "common/metrics/engine/scoring.h"

void *memo_recall(struct scoring *scoring, void (*release)(void *))
{
    if (scoring->memo->release != release)
        return NULL;
    scoring->coverage = scoring->memo->coverage;
    return scoring->memo->data;
}

void memo_keep(struct scoring *scoring, void *data, void (*release)(void *))
{
    memo_clear(scoring->memo);
    *scoring->memo = (struct memo){data, release, scoring->coverage};
}

void memo_clear(struct memo *memo)
{
    if (memo->release)
        memo->release(memo->data);
    *memo = (struct memo){0};
}
