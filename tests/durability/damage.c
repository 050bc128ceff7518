/* Whatever happens to the files, there is the right answer or an error, and never a wrong one. */
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/durability/support.h"

enum { FRAME_RECORD_BYTES = 88 };

static off_t file_size(const char *path)
{
    struct stat status;
    EQUAL(stat(path, &status), 0);
    return status.st_size;
}

static void flip_bit(const char *path, off_t offset)
{
    int file = open(path, O_RDWR | O_CLOEXEC);
    uint8_t byte = 0;
    EQUAL(pread(file, &byte, 1, offset), 1);
    byte ^= 1;
    TRUE(pwrite(file, &byte, 1, offset) == 1 && close(file) == 0);
}

static void shorten_file(const char *path, off_t by)
{
    EQUAL(truncate(path, file_size(path) - by), 0);
}

/* Seals the datasets "victim" and "bystander", in that order, and kills the aggregator. */
static void seal_two_and_kill(void)
{
    muster_worker *worker = connect_rank(0, 1);
    run_pass(worker, "victim", 10, 0);
    run_pass(worker, "bystander", 2, 50);
    workers_close_all();
    server_kill(SIGKILL);
}

/* Restarts. "victim" must be reported as damaged, in `words`, and "bystander" be whole. */
static muster_dataset *expect_damage(const char *words)
{
    server_restart();
    muster_dataset *victim = attach_to("victim", 0);
    FAILS(try_wait(victim, DEADLINE_MS), MUSTER_E_INCOMPLETE,
          "dataset \"victim\" (step 0) is incomplete: its journal is damaged");
    CONTAINS(error.message, words);
    SAME_TEXT(render(await_result(attach_to("bystander", 0)), "value"), "50 51");
    return victim;
}

SERVED_WITH(damage, a_bit_of_a_row_costs_its_push_which_a_resume_replaces, DATA_DIR)
{
    seal_two_and_kill();
    flip_bit(data_file("rows", 0), file_size(data_file("rows", 0)) / 2 - 1);
    SAME_TEXT(render(await_partial(expect_damage("1 of the rows in")), "id"), "0 1 2 3 5 6 7 8 9");

    muster_dataset *again = open_on(connect_rank(0, 1), "victim", RESUME);
    SAME_TEXT(render_kept(again, "id"), "0 1 2 3 5 6 7 8 9");
    push_ids(again, 4, 5, 0);
    finish_ranks(&again, 1);
    SAME_TEXT(render(await_result(again), "value"), "0 1 2 3 4 5 6 7 8 9");
}

SERVED_WITH(damage, rows_that_are_cut_short, DATA_DIR)
{
    seal_two_and_kill();
    shorten_file(data_file("rows", 0), 60);
    expect_damage("2 of the rows in");
}

SERVED_WITH(damage, a_record_in_the_middle_fails_at_every_start_until_it_is_removed, DATA_DIR)
{
    seal_two_and_kill();
    flip_bit(data_file("dataset", 0), file_size(data_file("dataset", 0)) / 2);
    expect_damage(".dataset cannot be read past byte");
    server_kill(SIGKILL);
    expect_damage(".dataset cannot be read past byte");
    EQUAL(REMOVE("victim"), 0);
    EQUAL(count_data_files("dataset") + count_data_files("rows"), 2);
}

SERVED_WITH(damage, the_label_names_a_dataset_whose_own_file_is_gone, DATA_DIR)
{
    seal_two_and_kill();
    EQUAL(unlink(data_file("dataset", 0)), 0);
    expect_damage("past byte 0");
}

SERVED_WITH(damage, a_label_or_a_launch_can_be_done_without, DATA_DIR)
{
    seal_two_and_kill();
    flip_bit(data_file("label", 0), 30);
    flip_bit(data_file("launch", 0), 30);
    server_restart();
    EQUAL(muster_summary(await_result(attach_to("victim", 0)))->rows, 10);
}

/* Only the damaged file says which rows it shares, and whoever mends it will need them. */
static void mend_a_resumed_generation(bool label_too)
{
    muster_worker *worker = connect_rank(0, 1);
    run_pass(worker, "val", 3, 0);
    muster_dataset *resumed = open_on(worker, "val", RESUME);
    finish_ranks(&resumed, 1);
    await_result(resumed);
    workers_close_all();
    EQUAL(REMOVE("val", "--generation", "1"), 0);
    for (int damage_then_repair = 0; damage_then_repair < 2; damage_then_repair++) {
        server_kill(SIGKILL);
        flip_bit(data_file("dataset", 0), 30);
        if (label_too)
            flip_bit(data_file("label", 0), 30);
        server_restart();
    }
    SAME_TEXT(render(await_result(attach_to("val", 0)), "value"), "0 1 2");
}

SERVED_WITH(damage, a_start_keeps_the_rows_that_a_damaged_generation_resumed, DATA_DIR)
{
    mend_a_resumed_generation(false);
}

SERVED_WITH(damage, even_if_that_generation_has_lost_its_name, DATA_DIR)
{
    mend_a_resumed_generation(true);
}

static muster_dataset *push_three_and_kill_aggregator(muster_worker *worker)
{
    muster_dataset *dataset = open_on(worker, "val", MUSTER_OPEN_OPTIONS(.no_key = true));
    push_ids(dataset, 0, 3, 0);
    flush(dataset);
    server_kill(SIGKILL);
    return dataset;
}

SERVED_WITH(damage, a_torn_tail_is_cut, DATA_DIR)
{
    muster_dataset *dataset = push_three_and_kill_aggregator(connect_rank(0, 1));
    const char *path = data_file("dataset", 0);
    off_t whole = file_size(path);
    int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    TRUE(dprintf(file, "%01001d", 7) == 1001 && close(file) == 0);
    server_restart();
    EQUAL(file_size(path), whole);
    push_ids(dataset, 3, 4, 0);
    finish_ranks(&dataset, 1);
    SAME_TEXT(render(await_result(dataset), "value"), "0 1 2 3");
}

/* As after a power cut, unless --fsync is always. */
SERVED_WITH(damage, the_loss_of_an_acknowledged_tail_is_told_to_all, DATA_DIR)
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *dataset = push_three_and_kill_aggregator(worker);
    shorten_file(data_file("dataset", 0), FRAME_RECORD_BYTES / 2);
    server_restart();
    FAILS(muster_flush(dataset, DEADLINE_MS, &error), MUSTER_E_DISCONNECTED,
          "its journal has lost");
    try_close(worker);
    muster_dataset *attached = attach_to("val", 0);
    FAILS(try_wait(attached, DEADLINE_MS), MUSTER_E_INCOMPLETE, "rows that the journal has lost");
    SAME_TEXT(render(await_partial(attached), "value"), "0 1");
}

SERVED_WITH(damage, a_hole_in_a_stream_is_noticed_though_its_end_is_there, DATA_DIR)
{
    muster_worker *worker = connect_rank(0, 1);
    muster_dataset *holed = open_on(worker, "holed", NULL);
    push_ids(holed, 0, 2, 0);
    push_three_and_kill_aggregator(worker);
    shorten_file(data_file("dataset", 0), FRAME_RECORD_BYTES);
    server_restart();
    FAILS(muster_flush(holed, DEADLINE_MS, &error), MUSTER_E_DISCONNECTED, "its journal has lost");
    try_close(worker);
    FAILS(try_wait(attach_to("holed", 0), DEADLINE_MS), MUSTER_E_INCOMPLETE, "lost in a restart");
}

/* A file system of 4 MiB, which only this test and its children see. */
static void mount_small_disk(void)
{
    if (unshare(CLONE_NEWNS) != 0 || mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0)
        SKIP("mounting a file system needs root, or `unshare -Urm`");
    server_prepare();
    EQUAL(mkdir(server_data_dir(), 0700), 0);
    EQUAL(mount("none", server_data_dir(), "tmpfs", 0, "size=4m"), 0);
}

/* Pushes until the disk is full, and checks that the aggregator still serves. */
static void fill_disk_and_go_on(const char *const *flags)
{
    static const uint8_t bytes[100000];
    server_launch(0, flags);
    muster_worker *worker = connect_rank(0, 1);
    run_pass(worker, "before", 2, 0);
    muster_dataset *flood = open_on(worker, "flood", NULL);
    int status = 0;
    for (int i = 0; i < 1000 && status == 0; i++) {
        PUSH(flood, sizeof bytes, COLUMN("bulk", MUSTER_U8, bytes));
        status = muster_flush(flood, DEADLINE_MS, &error);
    }
    FAILS(status, MUSTER_E_SYSTEM, "the aggregator's disk is full");
    CONTAINS(error.message, flags[0]);

    SAME_TEXT(render(await_result(attach_to("before", 0)), "value"), "0 1");
    AWAIT(REMOVE("flood") == 0);
    SAME_TEXT(render(await_result(run_pass(worker, "after", 2, 10)), "value"), "10 11");
    FAILS(try_close(worker), MUSTER_E_SYSTEM, "the aggregator's disk is full");
    workers_close_all();
    EQUAL(umount2(server_data_dir(), MNT_DETACH), 0);
    server_stop();
}

Test(damage, a_full_data_directory_is_the_pushers_error)
{
    mount_small_disk();
    fill_disk_and_go_on(VALUES(char *const, DATA_DIR, NULL));
}

Test(damage, a_full_spill_directory_is_the_pushers_error)
{
    mount_small_disk();
    fill_disk_and_go_on(
        VALUES(char *const, "--spill-dir", server_data_dir(), "--memory", "16m", NULL));
}

Test(damage, held_rows_that_a_full_spill_directory_cannot_take_stay_in_memory)
{
    mount_small_disk();
    server_launch(0, VALUES(char *const, "--spill-dir", server_data_dir(), NULL));
    muster_worker *worker = connect_rank(0, 1);
    muster_result *held[8];
    for (size_t pass = 0; pass < COUNT_OF(held); pass++)
        held[pass] = await_result(run_pass(worker, "val", 100000, (int64_t)pass));
    AWAIT(log_has("stay in memory: the aggregator's disk is full"));
    for (size_t pass = 0; pass < COUNT_OF(held); pass++) {
        muster_result *mean = NULL;
        OK(muster_eval(held[pass], &(struct muster_metric_spec){"mean", "mean(value)"}, 1,
                       DEADLINE_MS, &mean, &error));
        EXACTLY(metric(mean, "mean"), 49999.5 + (double)pass);
        muster_result_free(mean);
    }
    workers_close_all();
    EQUAL(umount2(server_data_dir(), MNT_DETACH), 0);
    server_stop();
}
