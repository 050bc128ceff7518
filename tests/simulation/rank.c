/* A rank's program. For each pass it opens, pushes, finishes, and perhaps waits and reads. */
#include <stdio.h>
#include <stdlib.h>

#include "tests/simulation/job.h"

enum { PATIENT_MS = 1000 * 1000 };

static void on_refused(struct client *client, const struct failure *failure)
{
    (void)client;
    world_fail("a push was refused: %s", failure->message);
}

void rank_start(struct rank *rank, const char *token, transport_finder *find)
{
    static const char *const candidates[][3] = {
        {"tcp"}, {"window"}, {"absent", "tcp"}, {"window", "tcp"}};
    rank->ring.size = MIN_RING_BYTES;
    rank->ring.bytes = malloc(rank->ring.size);
    CHECK(rank->ring.bytes, "out of memory");
    rank->client = (struct client){
        .network = &simulated_network,
        .address = "the simulator",
        .hello = {.token = token,
                  .rank = (uint32_t)rank->number,
                  .world_size = (uint32_t)plan.rank_count},
        .on_refused = on_refused,
        .uplink = {&rank->ring, candidates[roll(COUNT_OF(candidates))], find},
    };
    world_random_bytes(&rank->client.hello.session, sizeof(struct nonce), NULL);
    world_random_bytes(&rank->client.hello.process, sizeof(struct nonce), NULL);
    /* Well before the first loss, as a launcher's processes are. */
    rank->client.process_started_at = -LEASE_MS;
    client_start(&rank->client, PATIENT_MS, world.now);
    rank->client_due = (int64_t)roll(300);
}

void rank_free(struct rank *rank)
{
    client_free(&rank->client);
    request_free(rank->request);
    free(rank->ring.bytes);
    for (size_t pass = 0; pass < MAX_PASSES; pass++)
        buffer_free(&rank->records[pass].rows_read);
}

static uint32_t dataset_handle(const struct rank *rank)
{
    return 2 * (uint32_t)rank->pass + 1;
}

static uint32_t result_handle(const struct rank *rank)
{
    return dataset_handle(rank) + 1;
}

static struct codec begin_request(struct rank *rank, uint32_t type, enum rank_stage stage)
{
    request_free(rank->request);
    rank->request = request_new(type, type == REQUEST_OPEN ? 0 : rank->ring.head);
    CHECK(rank->request, "out of memory");
    rank->stage = stage;
    return codec_writer(&rank->request->body);
}

static void submit(struct rank *rank, struct request *request)
{
    client_submit(&rank->client, request);
    rank->client_due = world.now;
}

static void post(struct rank *rank, uint32_t type, uint32_t handle)
{
    struct request *request = request_new(type, rank->ring.head);
    CHECK(request, "out of memory");
    request->detached = true;
    struct codec body = codec_writer(&request->body);
    handle_request_codec(&body, &(struct handle_request){.handle = handle});
    submit(rank, request);
}

static void open_pass(struct rank *rank)
{
    if (rank->pass == plan.pass_count) {
        rank->stage = DRAINING;
        return;
    }
    /* Always step 0, so that each pass has to become a generation of its own. */
    struct open_request open = {.handle = dataset_handle(rank),
                                .name = "val",
                                .key = {.none = !plan.keyed[rank->pass]},
                                .expected_rows = -1,
                                .ranks = (uint32_t)plan.rank_count,
                                .on_conflict = MUSTER_CONFLICT_WARN,
                                .join_timeout_ms = PATIENT_MS};
    struct codec body = begin_request(rank, REQUEST_OPEN, OPENING);
    open_request_codec(&body, &open);
    submit(rank, rank->request);
}

static void end_pass(struct rank *rank)
{
    post(rank, REQUEST_RELEASE, result_handle(rank));
    post(rank, REQUEST_RELEASE, dataset_handle(rank));
    rank->pass++;
    open_pass(rank);
}

struct push {
    struct ring_writer writer;
    struct rank *rank;
};

static int wait_for_room(struct ring_writer *writer, size_t size)
{
    struct rank *rank = CONTAINER_OF(writer, struct push, writer)->rank;
    if (one_in(40))
        return MUSTER_E_TIMEOUT;
    while (ring_room(writer->ring) < size && rank->stage != GONE)
        world_step();
    return rank->stage == GONE ? MUSTER_E_INTERRUPTED : 0;
}

static void published(struct ring_writer *writer, uint64_t head)
{
    (void)head;
    struct rank *rank = CONTAINER_OF(writer, struct push, writer)->rank;
    rank->client_due = MIN(rank->client_due, world.now + (int64_t)roll(3));
}

static void push_rows(struct rank *rank)
{
    struct pass_record *record = &rank->records[rank->pass];
    struct pushed pushed = {.count = 1 + roll(MAX_ROWS)};
    int64_t ids[MAX_ROWS];
    int64_t tags[MAX_ROWS];
    int64_t offsets[MAX_ROWS + 1] = {0};
    struct buffer blobs = {0};
    for (size_t i = 0; i < pushed.count; i++) {
        ids[i] = (int64_t)roll(ID_RANGE);
        tags[i] = (int64_t)roll(INT64_MAX);
        pushed.rows[i] = (struct row){ids[i], tags[i]};
        blobs.size += model_blob(tags[i], buffer_reserve(&blobs, MAX_BLOB_BYTES));
        offsets[i + 1] = (int64_t)blobs.size;
    }
    const struct muster_column given[] = {{"id", MUSTER_I64, ids},
                                          {"tag", MUSTER_I64, tags},
                                          {"blob", MUSTER_BYTES, blobs.data, .offsets = offsets}};
    struct column columns[COUNT_OF(given)];
    int64_t rows = (int64_t)pushed.count;
    for (size_t i = 0; i < COUNT_OF(given); i++)
        CHECK(column_adopt(&given[i], rows, &columns[i], NULL) == 0, "a column is malformed");

    struct push push = {{&rank->ring, wait_for_room, published, dataset_handle(rank)}, rank};
    size_t size = batch_size(rows, columns, COUNT_OF(columns));
    rank->in_push = true;
    int status = ring_push(&push.writer, rows, columns, COUNT_OF(columns), size);
    rank->in_push = false;
    world_trace("rank %d pushed %zu bytes: status %d", rank->number, size, status);
    pushed.end = rank->ring.head;
    if (status == 0)
        record->pushes[record->push_count++] = pushed;
    buffer_free(&blobs);
}

static void wait_for_result(struct rank *rank, enum rank_stage stage)
{
    struct wait_request wait = {dataset_handle(rank), result_handle(rank),
                                .partial = stage == WAITING_PARTIAL, .timeout_ms = PATIENT_MS};
    struct codec body = begin_request(rank, REQUEST_WAIT, stage);
    wait_request_codec(&body, &wait);
    submit(rank, rank->request);
}

static void push_or_finish(struct rank *rank)
{
    if (rank->pushes_left > 0) {
        rank->pushes_left--;
        push_rows(rank);
        /* Now and then it is slow for longer than a lease, which is not the same as silent. */
        rank->resumes_at = world.now + (int64_t)roll(one_in(60) ? 2 * LEASE_MS : 30);
        return;
    }
    post(rank, REQUEST_FINISH, dataset_handle(rank));
    rank->records[rank->pass].finished = true;
    if (rank->number == 0 || one_in(2))
        wait_for_result(rank, WAITING);
    else
        end_pass(rank);
}

static void read_on(struct rank *rank)
{
    struct pass_record *record = &rank->records[rank->pass];
    int64_t first_row = (int64_t)(record->rows_read.size / sizeof(struct row));
    if (first_row == rank->result_rows) {
        record->has_result = true;
        end_pass(rank);
        return;
    }
    struct codec body = begin_request(rank, REQUEST_READ, READING);
    read_request_codec(&body, &(struct read_request){result_handle(rank), first_row});
    submit(rank, rank->request);
}

static void take_summary(struct rank *rank)
{
    struct codec reply = codec_reader(rank->request->reply.data, rank->request->reply.size);
    struct muster_summary summary = {0};
    summary_codec(&reply, &summary);
    CHECK(!reply.failed, "a summary is malformed");
    CHECK(summary.generation == (int64_t)rank->pass + 1, "pass %zu became another generation",
          rank->pass);
    rank->records[rank->pass].complete = summary.complete;
    rank->records[rank->pass].duplicates = summary.duplicates;
    rank->result_rows = summary.rows;
    codec_free(&reply);
    read_on(rank);
}

static void take_rows(struct rank *rank)
{
    static uint8_t blob[MAX_BLOB_BYTES];
    const struct buffer *reply = &rank->request->reply;
    struct batch_header header;
    struct column columns[3];
    CHECK(batch_decode_header(reply->data, reply->size, &header, NULL) == 0 &&
              header.column_count == 3 &&
              batch_decode_columns(reply->data, reply->size, columns, NULL) == 0,
          "a batch is malformed");
    for (size_t i = 0; i < header.rows; i++) {
        struct row row = {((const int64_t *)columns[0].data)[i],
                          ((const int64_t *)columns[1].data)[i]};
        const int64_t *offsets = columns[2].offsets + i;
        size_t size = model_blob(row.tag, blob);
        CHECK(offsets[1] - offsets[0] == (int64_t)size &&
                  memcmp(blob, columns[2].data + offsets[0], size) == 0,
              "a row's bytes were corrupted");
        buffer_append(&rank->records[rank->pass].rows_read, &row, sizeof row);
    }
    read_on(rank);
}

static void take_answer(struct rank *rank)
{
    const struct muster_error *error = &rank->request->error;
    if (rank->stage == WAITING && error->code == MUSTER_E_INCOMPLETE && plan.victim >= 0) {
        char name[32];
        snprintf(name, sizeof name, "rank %d ", plan.victim);
        CHECK(strstr(error->message, name), "\"%s\" does not name %s", error->message, name);
        wait_for_result(rank, WAITING_PARTIAL);
        return;
    }
    /* After a restart, a rank that was given up on may be hoped for again. */
    if (rank->stage == READING && error->code == MUSTER_E_SUPERSEDED && plan.restarts &&
        !rank->records[rank->pass].complete) {
        rank->records[rank->pass].rows_read.size = 0;
        wait_for_result(rank, WAITING_PARTIAL);
        return;
    }
    CHECK(!error->code, "rank %d, at stage %d: %s", rank->number, rank->stage, error->message);
    if (rank->stage == OPENING) {
        rank->stage = PUSHING;
        rank->pushes_left = roll(MAX_PUSHES + 1);
    } else if (rank->stage == READING) {
        take_rows(rank);
    } else {
        take_summary(rank);
    }
}

bool rank_can_act(struct rank *rank)
{
    switch (rank->stage) {
    case CONNECTING:
        return client_is_ready(&rank->client);
    case PUSHING:
        return !rank->in_push && world.now >= rank->resumes_at;
    case DRAINING:
        return client_is_drained(&rank->client);
    case GONE:
        return false;
    default:
        return rank->request->done;
    }
}

void rank_act(struct rank *rank)
{
    world_trace("rank %d acts at stage %d of pass %zu", rank->number, rank->stage, rank->pass);
    if (rank->stage == CONNECTING) {
        open_pass(rank);
    } else if (rank->stage == PUSHING) {
        push_or_finish(rank);
    } else if (rank->stage == DRAINING) {
        CHECK(!rank->client.finish_error.code, "%s", rank->client.finish_error.message);
        client_leave(&rank->client, world.now);
        rank->client_due = world.now;
        rank->stage = GONE;
    } else {
        take_answer(rank);
    }
}
