/* Real round trips, through libworker's public interface as a rank makes them. */
#include "common/base/setting.h"
#include "common/transport/transport.h"
#include "worker/cli/doctor/doctor.h"

#define JOB_PREFIX "doctor"

/* Shorter than a rank's, since a person is waiting. */
enum { CONNECT_MS = 5000, TRIP_MS = 30000 };

const uint8_t *round_trip_pattern(void)
{
    static uint64_t words[ROUND_TRIP_BYTES / sizeof(uint64_t)];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        words[i] = gpu_probe_word(1, i);
    return (const uint8_t *)words;
}

/* Fetches the result's rows, and fails unless they are one row with exactly the test data that the
 * doctor pushed. */
static int check_result_matches_pattern(muster_result *result, struct muster_error *error)
{
    struct muster_batch *batch;
    TRY(muster_read(result, 0, NULL, 0, &batch, error));
    bool intact = batch->rows == 1 && batch->column_count == 1 && batch->columns[0].ndim == 1 &&
                  batch->columns[0].shape[0] == ROUND_TRIP_BYTES &&
                  memcmp(batch->columns[0].data, round_trip_pattern(), ROUND_TRIP_BYTES) == 0;
    muster_batch_free(batch);
    return intact ? 0 : FAIL(error, MUSTER_E_PROTOCOL, "the bytes came back changed");
}

/* Pushes `data` as a dataset of one row, reads it back, and fails unless it equals the doctor's
 * test data. `flags` is MUSTER_DEVICE if `data` is on a GPU, and else 0. */
static int push_and_read(muster_worker *worker, const void *data, uint32_t flags,
                         struct muster_error *error)
{
    const struct muster_column column = {"bytes", MUSTER_U8, data,
                                         flags,   1,         &(int64_t){ROUND_TRIP_BYTES}};
    muster_dataset *dataset;
    muster_result *result;
    TRY(muster_open(worker, "round trip", MUSTER_OPEN_OPTIONS(.no_key = true), &dataset, error));
    TRY(muster_push(dataset, 1, &column, 1, NULL, error));
    TRY(muster_finish(dataset, error));
    TRY(muster_wait(dataset, MUSTER_DEFAULT_TIMEOUT, 0, &result, error));
    int status = check_result_matches_pattern(result, error);
    muster_result_free(result);
    return status;
}

int round_trip_run(struct doctor *doctor, const char *transport, const void *data, uint32_t flags,
                   muster_worker **worker, struct muster_stats *stats, struct muster_error *error)
{
    TRY(muster_connect(MUSTER_OPTIONS(.address = doctor->address, .transport = transport,
                                      .launch = "", .world_size = 1,
                                      .connect_timeout_ms = doctor->connect_timeout_ms,
                                      .timeout_ms = TRIP_MS),
                       worker, error));
    *stats = (struct muster_stats){.struct_size = sizeof *stats};
    int status = push_and_read(*worker, data, flags, error);
    if (status == 0)
        status = muster_stats(*worker, stats, error);
    if (status == 0)
        doctor_note_link(doctor, stats);
    else
        muster_close(*worker, 0, NULL);
    return status;
}

/* Pushes test data to the aggregator over the named transport, reads it back, and reports the
 * outcome. A success over verbs sets doctor->verbs_works. With a NULL `transport` libworker chooses
 * one, whose name is stored in `chosen`. */
static void check_round_trip(struct doctor *doctor, const char *transport, char chosen[static 16])
{
    muster_worker *worker;
    struct muster_stats stats;
    struct muster_error error;
    int64_t started_at = clock_ms();
    if (round_trip_run(doctor, transport, round_trip_pattern(), 0, &worker, &stats, &error) != 0) {
        doctor_report(doctor, "round trip", transport ? VERDICT_NOTE : VERDICT_FAILED,
                      "local needs the aggregator's host, verbs a pair of RDMA ports that reach "
                      "each other, and tcp the aggregator's port",
                      "%s: %s", transport ? transport : "as a worker would", error.message);
        return;
    }
    doctor_report(doctor, "round trip", VERDICT_OK, NULL,
                  "%s%s: connected, pushed 1 MiB and read it back intact in %d ms", stats.transport,
                  transport ? "" : ", which a worker here takes", (int)(clock_ms() - started_at));
    doctor->verbs_works |= strcmp(stats.transport, "verbs") == 0;
    if (!transport)
        snprintf(chosen, 16, "%s", stats.transport);
    muster_close(worker, MUSTER_DEFAULT_TIMEOUT, NULL);
}

/* Reports whether logging in to the aggregator works, and what it offers. Sets doctor->may_push if
 * it does and the job's name begins with "doctor". It connects as a reader, which claims no rank
 * and so disturbs no job. */
static void check_login(struct doctor *doctor)
{
    muster_worker *reader = NULL;
    struct muster_stats stats = {.struct_size = sizeof stats};
    struct muster_error error;
    if (muster_connect(MUSTER_OPTIONS(.address = doctor->address, .reader = true,
                                      .connect_timeout_ms = doctor->connect_timeout_ms),
                       &reader, &error) != 0 ||
        muster_stats(reader, &stats, &error) != 0) {
        const char *cure = "set MUSTER_ADDRESS to a running `muster serve`, and MUSTER_TOKEN to "
                           "what `muster token " JOB_PREFIX "` prints there";
        /* A limit of this host is no fault of those, and its message has the cure. */
        doctor_report(doctor, "aggregator", VERDICT_FAILED,
                      error.code == MUSTER_E_SYSTEM ? NULL : cure, "%s", error.message);
    } else {
        doctor_report(doctor, "aggregator", VERDICT_OK, NULL, "logged in at %s, to job \"%s\"",
                      doctor->address, stats.job);
        doctor_report(doctor, "on offer", VERDICT_OK, NULL, "the aggregator offers %s",
                      stats.transports_on_offer);
        (void)transport_set_parse(stats.transports_on_offer, "", &doctor->on_offer, NULL);
        doctor->may_push = strncmp(stats.job, JOB_PREFIX, strlen(JOB_PREFIX)) == 0;
        if (!doctor->may_push)
            doctor_report(doctor, "round trip", VERDICT_NOTE,
                          "set MUSTER_TOKEN to what `muster token " JOB_PREFIX "` prints",
                          "no rows were pushed, so as to leave no dataset in job \"%s\"",
                          stats.job);
    }
    muster_close(reader, MUSTER_DEFAULT_TIMEOUT, NULL);
}

void doctor_check_aggregator(struct doctor *doctor)
{
    const char *timeout = setting_variable("MUSTER_CONNECT_TIMEOUT");
    struct muster_error error;
    doctor->connect_timeout_ms = CONNECT_MS;
    if (timeout && setting_duration(timeout, "MUSTER_CONNECT_TIMEOUT", 1,
                                    &doctor->connect_timeout_ms, &error) != 0) {
        doctor_report(doctor, "settings", VERDICT_FAILED, "correct it, or unset it", "%s",
                      error.message);
        return;
    }
    check_login(doctor);
    if (!doctor->may_push)
        return;
    doctor_check_pairs(doctor);
    char chosen[16] = "";
    check_round_trip(doctor, NULL, chosen);
    for (const char *const *name = transport_names; *name; name++) {
        const struct transport *transport;
        if (strcmp(*name, chosen) != 0 && transport_bit(*name) & doctor->on_offer &&
            transport_find(*name, &transport, NULL) == 0)
            check_round_trip(doctor, *name, chosen);
    }
}
