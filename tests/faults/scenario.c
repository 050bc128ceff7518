/* A rank pushes twice, with a restart in the middle of the second push if there is a journal. A new
 * launch resumes, adds a row, publishes a metric and reads it all back. */
#include "common/columns/batch.h"
#include "tests/faults/faults.h"

enum { DATASET = 1, RESULT, KEPT, LARGE_BYTES = 250000 };

static struct {
    uint64_t sent;
    uint64_t stored;
    int64_t safe_rows; /* acknowledged, and none refused */
    struct codec reply;
} worker;

/* Takes the aggregator's messages, and fails as the library would. */
static int hear(bool needs_reply, struct muster_error *error)
{
    rig_run();
    for (struct message message; rig_receive(&message);) {
        if (message.type == MESSAGE_ACK) {
            CODEC_VALUE(&message.body, worker.stored);
        } else if (message.type == MESSAGE_REPLY) {
            worker.reply = message.body;
            needs_reply = false;
        } else if (message.type == MESSAGE_FAILED || message.type == MESSAGE_FATAL ||
                   message.type == MESSAGE_REFUSED) {
            struct failure failure;
            failure_codec(&message.body, &failure);
            return FAIL(error, failure.code, "%s", failure.message);
        }
    }
    if (rig.connection.state == CONNECTION_CLOSED)
        return FAIL(error, MUSTER_E_DISCONNECTED, "the connection was closed");
    CHECK(!needs_reply, "a request was never answered");
    return 0;
}

static struct buffer body;

static struct codec *draft(void)
{
    static struct codec codec;
    codec = codec_writer(&body);
    return &codec;
}

static int ask(uint32_t type, struct muster_error *error)
{
    rig_send_buffer(type, &body);
    return hear(true, error);
}

static int tell(uint32_t type, int64_t number, const char *text, struct muster_error *error)
{
    handle_request_codec(draft(), &(struct handle_request){DATASET, number, text});
    return ask(type, error);
}

static int begin_launch(uint8_t process, struct muster_error *error)
{
    worker.sent = worker.stored = 0;
    rig_connect(process, 0);
    TRY(hear(false, error));
    struct muster_metric_spec metric = {"m", "auroc(id, label)"};
    open_request_codec(draft(),
                       &(struct open_request){DATASET, "val", .expected_rows = -1, .ranks = 1,
                                              .join_timeout_ms = 1, .metric_count = 1,
                                              .metrics = &metric, .resume = true});
    return ask(REQUEST_OPEN, error);
}

static struct {
    struct sink sink;
    _Alignas(8) uint8_t bytes[2 * LARGE_BYTES];
    size_t size;
} batch;

static void add_to_batch(struct sink *sink, const void *bytes, size_t size)
{
    (void)sink;
    memcpy(batch.bytes + batch.size, bytes, size);
    batch.size += size;
}

/* One row, whose text is so many of one letter. The ids are far apart, so they have to be sorted.
 */
static void make_batch(int64_t row, int64_t size)
{
    static char text[LARGE_BYTES];
    memset(text, 'a' + (int)row, (size_t)size);
    const struct muster_column given[] = {
        {"id", MUSTER_I64, &(int64_t){100 * row}},
        {"label", MUSTER_I64, &(int64_t){row == 1}},
        {"in.text", MUSTER_TEXT, text, .offsets = (int64_t[]){0, size}}};
    struct column columns[COUNT_OF(given)];
    for (size_t i = 0; i < COUNT_OF(given); i++)
        CHECK(column_adopt(&given[i], 1, &columns[i], NULL) == 0, "a column is malformed");
    batch.sink.write = add_to_batch;
    batch.size = 0;
    batch_encode(1, columns, COUNT_OF(columns), &batch.sink);
}

static int send_frame(size_t from, size_t to, struct muster_error *error)
{
    struct frame_header header = {from ? 0 : FRAME_BEGINS_PUSH, (uint32_t)(to - from), worker.sent,
                                  batch.size, DATASET};
    rig_stream(&header, sizeof header);
    rig_stream(batch.bytes + from, header.size);
    worker.sent += sizeof header + header.size;
    TRY(hear(false, error));
    CHECK(worker.stored == worker.sent, "a frame was never acknowledged");
    worker.safe_rows += to == batch.size;
    return 0;
}

static int restart(uint8_t process, struct muster_error *error)
{
    rig_stop();
    memory_disk_cut_power(&rig.disk);
    TRY(rig_start(true, error));
    rig_connect(process, worker.stored);
    return hear(false, error);
}

static int first_launch(bool durable, struct muster_error *error)
{
    TRY(begin_launch(1, error));
    make_batch(0, 1);
    TRY(send_frame(0, batch.size, error));
    make_batch(1, LARGE_BYTES);
    TRY(send_frame(0, LARGE_BYTES / 2, error));
    if (durable)
        TRY(restart(1, error));
    return send_frame(LARGE_BYTES / 2, batch.size, error);
}

/* Gives the summary's count of rows. `mine` is NULL unless the metrics are to be checked. */
static int await(uint32_t type, struct wait_request wait, int64_t *rows, const double *mine,
                 struct muster_error *error)
{
    wait_request_codec(draft(), &wait);
    TRY(ask(type, error));
    struct muster_summary summary = {0};
    summary_codec(&worker.reply, &summary);
    *rows = summary.rows;
    int status = 0;
    for (size_t list = 0, count = 0; mine && list < 2 && status == 0; list++) {
        const struct muster_metric *metric = metrics_codec(&worker.reply, NULL, &count);
        CHECK(count == 1, "there are %zu metrics", count);
        status = FAIL(error, metric->status, "%s", metric->note);
        CHECK(status || metric->value == (list ? *mine : .5), "%s is %g", metric->name,
              metric->value);
    }
    CHECK(!worker.reply.failed, "a result is malformed");
    codec_free(&worker.reply);
    return status;
}

static int read_rows(uint32_t handle, int64_t rows, struct muster_error *error)
{
    read_request_codec(draft(), &(struct read_request){handle});
    TRY(ask(REQUEST_READ, error));
    struct batch_header header;
    struct column columns[4];
    CHECK(batch_decode_header(worker.reply.in, worker.reply.size, &header, NULL) == 0 &&
              header.rows == rows && header.column_count == COUNT_OF(columns) &&
              batch_decode_columns(worker.reply.in, worker.reply.size, columns, NULL) == 0,
          "a batch is malformed");
    const int64_t *offsets = columns[3].offsets;
    for (int64_t row = 0; row < rows; row++) {
        bool right = ((const int64_t *)columns[0].data)[row] == 100 * row &&
                     offsets[row + 1] - offsets[row] == (row == 1 ? LARGE_BYTES : 1);
        for (int64_t at = offsets[row]; right && at < offsets[row + 1]; at++)
            right = columns[3].data[at] == 'a' + row;
        CHECK(right, "row %ld is wrong", row);
    }
    return 0;
}

static int second_launch(bool durable, struct muster_error *error)
{
    int64_t rows;
    TRY(begin_launch(2, error));
    TRY(await(REQUEST_RESUMED, (struct wait_request){DATASET, KEPT}, &rows, NULL, error));
    CHECK(rows == 2, "%ld rows were kept", rows);
    TRY(tell(REQUEST_EXPECT, 3, NULL, error));
    TRY(tell(REQUEST_PROMISE, 0, "mine", error));
    make_batch(2, 1);
    TRY(send_frame(0, batch.size, error));
    TRY(tell(REQUEST_FINISH, 0, NULL, error));

    struct wait_request wait = {DATASET, RESULT, .unpublished = true, .timeout_ms = 1000};
    TRY(await(REQUEST_WAIT, wait, &rows, NULL, error));
    struct muster_metric mine = {"mine", .value = 7};
    CODEC_VALUE(draft(), wait.result);
    metric_codec(draft(), &mine);
    TRY(ask(REQUEST_PUBLISH, error));
    attach_request_codec(draft(), &(struct attach_request){0, "val", 0, 1});
    TRY(ask(REQUEST_REMOVE, error));
    if (durable)
        TRY(restart(2, error));
    TRY(read_rows(KEPT, 2, error));
    TRY(read_rows(RESULT, 3, error));
    wait.unpublished = false;
    return await(REQUEST_WAIT, wait, &rows, &mine.value, error);
}

int scenario_run(bool durable, struct muster_error *error)
{
    worker.safe_rows = 0;
    TRY(rig_start(durable, error));
    TRY(first_launch(durable, error));
    return second_launch(durable, error);
}

static int resume_once_more(struct muster_error *error)
{
    int64_t rows;
    TRY(rig_start(true, error));
    TRY(begin_launch(3, error));
    TRY(await(REQUEST_RESUMED, (struct wait_request){DATASET, KEPT}, &rows, NULL, error));
    CHECK(rows == worker.safe_rows || rows == worker.safe_rows + 1,
          "%ld rows were acknowledged, and %ld recovered", worker.safe_rows, rows);
    return rows ? read_rows(KEPT, rows, error) : 0;
}

void scenario_check_recovery(void)
{
    struct muster_error error;
    memory_disk_cut_power(&rig.disk);
    CHECK(resume_once_more(&error) == 0, "after the fault had passed: %s", error.message);
    rig_stop();
}
