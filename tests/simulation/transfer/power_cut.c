/* Ends a transfer run with a power cut, and reads what the journal still has. */
#include "tests/simulation/driver.h"
#include "tests/simulation/server.h"
#include "tests/simulation/transfer/job.h"

/* Sends the request, which must succeed, and returns its reply. */
static struct buffer ask(struct process *reader, struct request *request)
{
    drive_request(reader, request);
    REQUIRE(!request->error.code, "after a power cut: %s", request->error.message);
    struct buffer reply = request->reply;
    request->reply = (struct buffer){0};
    request_free(request);
    return reply;
}

/* Appends all the rows that the pass has to `rows`, and returns whether it is complete. */
static bool read_pass(struct process *reader, size_t pass, struct buffer *rows)
{
    uint32_t dataset = 2 * (uint32_t)pass + 1;
    uint32_t result = dataset + 1;
    struct attach_request attach = {dataset, "val", .generation = (int64_t)pass + 1};
    struct buffer reply = ask(reader, attach_request_new(REQUEST_ATTACH, attach));
    buffer_free(&reply);

    struct wait_request wait = {dataset, result, .partial = true};
    reply = ask(reader, wait_request_new(REQUEST_WAIT, 0, wait));
    struct codec body = codec_reader(reply.data, reply.size);
    struct muster_summary summary = {0};
    summary_codec(&body, &summary);
    codec_free(&body);
    buffer_free(&reply);

    for (int64_t first; (first = (int64_t)(rows->size / sizeof(struct row))) < summary.rows;) {
        struct request *request = process_new_request(reader, REQUEST_READ);
        body = codec_writer(&request->body);
        read_request_codec(&body, &(struct read_request){result, first});
        reply = ask(reader, request);
        rows_decode(&reply, rows);
        buffer_free(&reply);
    }
    return summary.complete;
}

/* Requires each of the `wanted` rows among `rows` or, if the pass has a key, a row with its id. */
static void require_rows(size_t pass, const struct buffer *rows, const struct row *wanted,
                         size_t count)
{
    const struct row *found = (const struct row *)rows->data;
    for (size_t i = 0; i < count; i++) {
        bool is_there = false;
        for (size_t at = 0; !is_there && at < rows->size / sizeof *found; at++)
            is_there = found[at].id == wanted[i].id &&
                       (plan.keyed[pass] || found[at].tag == wanted[i].tag);
        REQUIRE(is_there, "a power cut has lost a synced row of pass %zu", pass);
        world_count("synced rows found after a power cut");
    }
}

static void check_pass(struct process *reader, size_t pass)
{
    bool any_is_synced = false;
    bool all_finishes_are_synced = true;
    bool was_complete = false;
    for (int rank = 0; rank < plan.rank_count; rank++) {
        const struct pass_record *record = &plan.ranks[rank].records[pass];
        any_is_synced |= record->synced_pushes || record->finish_is_synced;
        all_finishes_are_synced &= record->finish_is_synced;
        was_complete |= record->complete;
    }
    if (!any_is_synced)
        return;
    struct buffer rows = {0};
    bool is_complete = read_pass(reader, pass, &rows);
    if (was_complete || (all_finishes_are_synced && plan.victim < 0)) {
        REQUIRE(is_complete, "a power cut has made pass %zu incomplete", pass);
        world_count("results found after a power cut");
    }
    for (int rank = 0; rank < plan.rank_count; rank++) {
        const struct pass_record *record = &plan.ranks[rank].records[pass];
        for (size_t i = 0; i < (was_complete ? record->push_count : record->synced_pushes); i++)
            require_rows(pass, &rows, record->pushes[i].rows, record->pushes[i].count);
        require_rows(pass, &rows, (const struct row *)record->rows_read.data,
                     record->rows_read.size / sizeof(struct row));
    }
    buffer_free(&rows);
}

void transfer_check_power_cut(void)
{
    for (int rank = 0; rank < plan.rank_count; rank++)
        if (process_is_running(plan.ranks[rank].process))
            process_kill(plan.ranks[rank].process, FAULT_SILENCE);
    server_cut_power();
    struct process *reader = process_start((struct hello){.reader = true});
    for (size_t pass = 0; pass < plan.pass_count; pass++)
        check_pass(reader, pass);
}
