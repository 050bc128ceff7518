/* Reads the job's datasets as a user would, and compares them with what really happened. */
#include <inttypes.h>

#include "tests/simulation/driver.h"
#include "tests/simulation/launches/truth.h"

static uint32_t last_handle;

/* Sends a request that must succeed, and returns it with its reply. */
static struct request *ask(struct process *reader, struct request *request)
{
    drive_request(reader, request);
    REQUIRE(!request->error.code, "a reader's request failed: %s", request->error.message);
    return request;
}

/* Appends to `rows` those of the dataset that the push went to, if that is complete. */
static void read_if_complete(struct process *reader, const struct push *push, struct buffer *rows)
{
    uint32_t dataset = ++last_handle;
    uint32_t result = ++last_handle;
    request_free(ask(reader, attach_request_new(REQUEST_ATTACH,
                                                (struct attach_request){dataset, "val", push->step,
                                                                        push->generation})));

    struct request *request = process_new_request(reader, REQUEST_WAIT);
    struct codec codec = codec_writer(&request->body);
    wait_request_codec(&codec, &(struct wait_request){dataset, result, .partial = true});
    ask(reader, request);
    codec = codec_reader(request->reply.data, request->reply.size);
    struct muster_summary summary = {0};
    summary_codec(&codec, &summary);
    codec_free(&codec);
    request_free(request);

    if (summary.complete) {
        request = process_new_request(reader, REQUEST_READ);
        codec = codec_writer(&request->body);
        read_request_codec(&codec, &(struct read_request){result});
        rows_decode(&ask(reader, request)->reply, rows);
        request_free(request);
    }
    for (uint32_t handle = dataset; handle <= result; handle++)
        request_free(ask(reader, process_new_handle_request(reader, REQUEST_RELEASE,
                                                            (struct handle_request){handle})));
}

static bool is_same_dataset(const struct push *a, const struct push *b)
{
    return a->step == b->step && a->generation == b->generation;
}

/* The invariant. A complete result has one row from each rank, all of the same pass of the same run
 * as `first`, and otherwise only rows of earlier generations, if that run resumes. */
static void check_rows(const struct push *first, const struct row *rows, size_t count)
{
    const struct run *run = first->run;
    uint32_t own_rows = 0;
    uint32_t ranks = 0;
    for (size_t i = 0; i < count; i++) {
        const struct push *push = &truth.pushes[rows[i].id];
        bool is_own = is_same_dataset(push, first);
        REQUIRE(is_own
                    ? push->run == run && push->pass == first->pass && push->alone == first->alone
                    : run->resume && push->step == first->step &&
                          push->generation < first->generation,
                "step %" PRId64 ", generation %" PRId64
                " is complete, but mixes pass %d of run %td with pass %d of run %td",
                first->step, first->generation, first->pass, run - truth.runs, push->pass,
                push->run - truth.runs);
        own_rows += is_own;
        ranks |= (uint32_t)is_own << push->rank;
        if (push->run != run)
            world_count("complete results with another run's resumed rows");
    }
    uint32_t expected = first->alone ? 1 : run->world_size;
    REQUIRE(own_rows == expected && ranks == (1U << expected) - 1,
            "a complete result lacks a rank's row, or has two");
    REQUIRE(first->alone || !run->default_steps || first->step == first->pass ||
                run->world_size == 1,
            "pass %d has become step %" PRId64, first->pass, first->step);
}

/* Whether no earlier push went to the same dataset. */
static bool is_first_to_its_dataset(const struct push *push)
{
    for (const struct push *earlier = truth.pushes; earlier < push; earlier++)
        if (is_same_dataset(earlier, push))
            return false;
    return true;
}

void audit_datasets(struct process *reader, bool at_end)
{
    for (const struct push *push = truth.pushes; push < truth.pushes + truth.push_count; push++) {
        if (!is_first_to_its_dataset(push))
            continue;
        struct buffer rows = {0};
        read_if_complete(reader, push, &rows);
        if (rows.size)
            check_rows(push, (const struct row *)rows.data, rows.size / sizeof(struct row));
        if (rows.size && push->generation > 1 && push[-1].run != push->run)
            world_count("complete results beside another run's");
        REQUIRE(rows.size || !at_end || !push->run->must_succeed,
                "pass %d of run %td, which nothing disturbed, is incomplete", push->pass,
                push->run - truth.runs);
        buffer_free(&rows);
    }
}
