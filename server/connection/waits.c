/* Decides when a wait for a dataset is over, and with what. */
#include <inttypes.h>

#include "common/base/text.h"
#include "server/connection/errand.h"
#include "server/job/retention.h"

static void fail_wait(struct errand *errand, bool doomed)
{
    const struct dataset *dataset = errand->handle.dataset;
    struct roster roster = {0};
    roster_take(&roster, dataset);
    const char *who =
        roster.text.size ? buffer_text(&roster.text) : "its metrics are being computed";
    if (doomed)
        error_set(&errand->error, MUSTER_E_INCOMPLETE, "%s is incomplete: %s", dataset->title, who);
    else
        error_set(&errand->error, MUSTER_E_TIMEOUT,
                  "still waiting for %s, with %" PRId64 " row%s so far: %s", dataset->title,
                  dataset->rows, plural((uint64_t)dataset->rows), who);
    roster_free(&roster);
}

static int64_t done(struct errand *errand)
{
    errand->state = ERRAND_DONE;
    return NEVER;
}

static int64_t review_sealed(struct errand *errand, bool late)
{
    struct dataset *dataset = errand->handle.dataset;
    bool wanted = !errand->wait.unpublished && !dataset->outcome->code;
    const char *promised = wanted ? promises_outstanding(dataset) : NULL;
    if (promised && !late)
        return errand->deadline;
    if (promised && !errand->wait.partial)
        error_set(&errand->error, MUSTER_E_TIMEOUT,
                  "still waiting for %s, which is sealed: metric \"%s\" is being computed",
                  dataset->title, promised);
    errand->handle.kind = HANDLE_RESULT;
    errand->handle.edition = dataset->edition;
    errand->handle.result = result_reference(dataset->result);
    errand->outcome = outcome_reference(dataset->outcome);
    return done(errand);
}

static int64_t begin_peek(struct errand *errand)
{
    struct dataset *dataset = errand->handle.dataset;
    if (dataset_need(dataset, WANT_ROWS, NULL) == NOT_YET)
        return NEVER;
    errand->handle.kind = HANDLE_PEEK;
    errand->handle.edition = dataset->edition;
    errand->handle.result = result_snapshot(dataset, false);
    if (!errand->handle.result) {
        (void)FAIL_MEMORY(&errand->error);
        return done(errand);
    }
    errand_start(errand);
    return NEVER;
}

int64_t wait_review(struct errand *errand, int64_t now)
{
    struct dataset *dataset = errand->handle.dataset;
    bool late = now >= errand->deadline;
    if (dataset->outcome)
        return review_sealed(errand, late);
    if (retention_check_rows(dataset, &errand->error) != 0 ||
        error_copy(&errand->error, &dataset->failure) != 0)
        return done(errand);

    bool settled = dataset_is_settled(dataset);
    bool doomed = dataset_is_doomed(dataset);
    if (settled)
        dataset_want(dataset, WANT_RESULT);
    if (errand->wait.partial && settled)
        return NEVER; /* its result is on the way, sooner than a snapshot would be */
    if (errand->wait.partial)
        return late ? begin_peek(errand) : errand->deadline;
    /* Once it is settled, the result also names the missing ids. */
    if (!late && (!doomed || settled))
        return errand->deadline;
    fail_wait(errand, doomed);
    return done(errand);
}
