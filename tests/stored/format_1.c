/* The journal in format-1/, as the C API reads it. */
#include <stdlib.h>

#include "tests/support/c/harness.h"

/* The latest generation of a step. */
static muster_dataset *attach(muster_worker *reader, const char *name, int64_t step)
{
    muster_dataset *dataset = NULL;
    OK(muster_attach(reader, name, step, 0, &dataset, &error));
    return dataset;
}

/* The fixture is never written again. A later format gets one of its own beside it. */
Test(stored, a_journal_of_format_1_opens)
{
    server_prepare();
    char command[512];
    snprintf(command, sizeof command, "cp -r " FIXTURES "/format-1 %s", server_data_dir());
    EQUAL(system(command), 0); // NOLINT(cert-env33-c): both paths are the test's own
    server_launch(0, VALUES(char *const, DATA_DIR, NULL));

    muster_worker *reader = connect_with(MUSTER_OPTIONS(.reader = true));
    muster_dataset *resumed = attach(reader, "resumed", 7);
    muster_result *result = await_result(resumed);
    EQUAL(muster_summary(result)->generation, 2);
    SAME_TEXT(render(result, "id"), "0 1 2 3 4");
    SAME_TEXT(render(result, "text"), "\"a\" \"b\" \"\" \"d\" \"e\"");
    muster_result *kept = NULL;
    OK(muster_kept(resumed, MUSTER_DEFAULT_TIMEOUT, &kept, &error));
    SAME_TEXT(render(kept, "id"), "0 1 2");
    muster_result_free(kept);
    EXACTLY(metric(result, "auc"), 5.0 / 6);
    EXACTLY(metric(result, "mine"), 7);
    FAILS(try_wait(attach(reader, "aborted", 0), DEADLINE_MS), MUSTER_E_INCOMPLETE,
          "out of patience");
    FAILS(try_wait(attach(reader, "crowded", 0), DEADLINE_MS), MUSTER_E_INCOMPLETE,
          "rank 1 opened it too");

    /* Its worker was alive when the aggregator was killed, and its one push took several frames. */
    muster_dataset *open = attach(reader, "open", 0);
    FAILS(try_wait(open, 0), MUSTER_E_TIMEOUT, "rank 0 has not finished");
    EQUAL(muster_summary(partial_result_now(open))->rows, 70000);
    workers_close_all();
    server_stop();
}
