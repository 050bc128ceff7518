#include "common/metrics/engine/scoring.h"

struct scoring scoring_for_rows(const struct scoring *scoring, const struct table *table,
                                struct sort_cache *cache, struct report *report)
{
    struct scoring run = *scoring;
    run.table = table;
    run.cache = cache;
    run.report = report;
    run.first_value = report_value_count(report);
    run.note[0] = '\0';
    return run;
}

int scoring_check_work_limit(double work, struct muster_error *error)
{
    if (work <= MAX_REPEATED_WORK)
        return 0;
    return FAIL(error, MUSTER_E_LIMIT,
                "its slices and resamples would go through %.3g numbers, and the limit is %.3g; "
                "lower resamples=, or ask for fewer slices",
                work, MAX_REPEATED_WORK);
}
