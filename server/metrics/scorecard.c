#include "server/metrics/scorecard.h"

#include <stdlib.h>

struct scorecard {
    struct muster_metric metrics[MAX_METRICS];
    struct scoring scorings[];
};

int scorecard_compute(struct metric_call *const *calls, size_t count, const struct table *table,
                      struct pool *pool, struct scorecard **out, struct muster_error *error)
{
    struct scorecard *scorecard = malloc(sizeof *scorecard + count * sizeof(struct scoring));
    if (!scorecard)
        return FAIL_MEMORY(error);
    for (size_t i = 0; i < count; i++) {
        scoring_run(&scorecard->scorings[i], calls[i], table, pool);
        scorecard->metrics[i] = scorecard->scorings[i].outcome;
    }
    *out = scorecard;
    return 0;
}

const struct muster_metric *scorecard_metrics(const struct scorecard *scorecard)
{
    return scorecard->metrics;
}

void scorecard_free(struct scorecard *scorecard)
{
    free(scorecard);
}
