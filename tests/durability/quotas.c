/* Each quota at its limit and one past it, and the job next door. */
#include "tests/durability/support.h"

static muster_worker *connect_to_other_job(void)
{
    return connect_with(MUSTER_OPTIONS(.world_size = 1, .token = token_for("other")));
}

/* A batch's header, and a header, a name and a value for each of two columns: 56 bytes a push. */
SERVED_WITH(quotas, bytes, "--job-bytes", "168")
{
    muster_worker *worker = connect_rank(0, 1);
    run_pass(worker, "val", 3, 0);
    muster_dataset *past = open_on(worker, "test", NULL);
    push_ids(past, 0, 1, 0);
    FAILS(muster_flush(past, DEADLINE_MS, &error), MUSTER_E_LIMIT,
          "holds 168 bytes of rows, and 56 more would pass its quota of 168");
    run_pass(connect_to_other_job(), "val", 3, 0);
    EQUAL(REMOVE("val"), 0);
    run_pass(worker, "val", 3, 0);
    FAILS(try_close(worker), MUSTER_E_LIMIT, "--job-bytes");
}

SERVED_WITH(quotas, datasets_count_across_a_restart, DATA_DIR, "--job-datasets", "2")
{
    muster_worker *worker = connect_rank(0, 1);
    run_pass(worker, "a", 1, 0);
    run_pass(worker, "b", 1, 0);
    crash_and_restart();
    muster_dataset *refused;
    FAILS(muster_open(worker, "c", NULL, &refused, &error), MUSTER_E_LIMIT, "--job-datasets");
    run_pass(connect_to_other_job(), "c", 1, 0);
    EQUAL(REMOVE("a"), 0);
    run_pass(worker, "c", 1, 0);
}

SERVED_WITH(quotas, the_oldest_bare_result_makes_way, "--job-datasets", "4", "--keep", "2")
{
    muster_worker *worker = connect_rank(0, 1);
    for (int pass = 0; pass < 5; pass++)
        run_unheld_pass(worker, "val", 1, 0);
    muster_dataset *removed;
    FAILS(muster_attach(worker, "val", 0, 0, &removed, &error), MUSTER_E_NOT_FOUND, "no such step");
    EXACTLY(metric(await_result(attach_to("val", 1)), "m"), 1);
}

SERVED_WITH(quotas, no_rows_make_way, "--job-datasets", "4")
{
    muster_worker *worker = connect_rank(0, 1);
    for (int pass = 0; pass < 4; pass++)
        run_unheld_pass(worker, "val", 1, 70);
    muster_dataset *refused;
    FAILS(muster_open(worker, "val", NULL, &refused, &error), MUSTER_E_LIMIT, "--job-datasets");
    SAME_TEXT(render(await_result(attach_to("val", 0)), "value"), "70");
}

SERVED_WITH(quotas, connections, "--job-connections", "2")
{
    connect_rank(0, 2);
    muster_worker *reader = connect_with(MUSTER_OPTIONS(.reader = true));
    muster_worker *refused;
    FAILS(muster_connect(MUSTER_OPTIONS(.address = server.address, .token = server.token, .rank = 1,
                                        .world_size = 2),
                         &refused, &error),
          MUSTER_E_LIMIT, "--job-connections");
    connect_to_other_job();
    OK(try_close(reader));
    connect_rank(1, 2);
}

SERVED_WITH(quotas, names_never_become_paths, DATA_DIR)
{
    muster_worker *worker =
        connect_with(MUSTER_OPTIONS(.world_size = 1, .token = token_for(".."), .launch = "../l"));
    muster_dataset *dataset = run_pass(worker, "../escaped", 1, 5);
    crash_and_restart();
    SAME_TEXT(render(await_result(dataset), "value"), "5");
    SAME_TEXT(strrchr(data_file("rows", 0), '/'), "/000000000003.rows");
    /* server_stop checks that nothing else has appeared beside the data directory. */
}
