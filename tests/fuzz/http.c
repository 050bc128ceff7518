/* Whatever path, parameters and token a client could send. An input is lines, each a letter and
 * then a target. The letter chooses the token: j for a job's, a for the admin's, n for none, and t
 * for what follows a blank in the line. Any answer must be valid JSON if it says so, and only the
 * admin may learn anything of other jobs. */
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/columns/batch.h"
#include "server/admin/admin.h"
#include "tests/fuzz/input.h"

/* It is in what the other jobs have, and nowhere else. */
#define PRIVATE "\xF0\x9F\xA4\xAB"

static struct admin admin = {&rig.aggregator, READY};
static char admin_token[MAX_TOKEN_BYTES + 1];

static void check(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "%s\n", what);
        abort();
    }
}

static void add_to_stream(struct sink *sink, const void *bytes, size_t size)
{
    (void)sink;
    rig_stream(bytes, size);
}

static void push(uint32_t handle, const char *text)
{
    int64_t size = (int64_t)strlen(text);
    const struct muster_column given[] = {
        {"id", MUSTER_I64, (int64_t[]){INT64_MIN, 1, INT64_MAX}},
        {"score", MUSTER_F32, (float[]){0.5F, -INFINITY, 2}},
        {"label", MUSTER_BOOL, (uint8_t[]){0, 1, 1}},
        {"in.text", MUSTER_TEXT, text, .offsets = (int64_t[]){0, 0, size, size}},
        {"boxes", MUSTER_F64, (double[]){NAN, 1}, MUSTER_RAGGED, 1, (int64_t[]){0, 2, 0},
         .valid = (uint8_t[]){1, 1, 0}, .element_valid = (uint8_t[]){1, 0}},
        {"at", MUSTER_I64, (int64_t[]){INT64_MIN, -1, INT64_MAX}, .logical_type = "tss:UTC"},
        {"price", MUSTER_TEXT, "-0.5012", .offsets = (int64_t[]){0, 4, 5, 7},
         .logical_type = "d:4,2"},
    };
    struct column columns[COUNT_OF(given)];
    for (size_t i = 0; i < COUNT_OF(given); i++)
        check(column_adopt(&given[i], 3, &columns[i], NULL) == 0, "a column is malformed");
    size_t push_size = batch_size(3, columns, COUNT_OF(columns));
    struct frame_header header = {FRAME_BEGINS_PUSH, (uint32_t)push_size,
                                  rig.connection.session->stored, push_size, handle};
    rig_stream(&header, sizeof header);
    batch_encode(3, columns, COUNT_OF(columns), &(struct sink){add_to_stream});
    rig_run();
}

/* Two steps are sealed, of which the first has lost its rows, and the third is left open. */
static void run_job(const char *job, const char *name, const char *text)
{
    static const struct muster_metric_spec metrics[] = {{"roc", "roc_curve(score, label)"},
                                                        {"n", "mean(label, by=in.text)"},
                                                        {"cm", "confusion_matrix(label, label)"}};
    token_derive(&rig.aggregator.keyring.secrets.list[0], job, rig.token, NULL);
    rig_connect(1, 0);
    for (uint32_t handle = 1; handle <= 3; handle++) {
        struct buffer body = {0};
        struct codec codec = codec_writer(&body);
        open_request_codec(&codec, &(struct open_request){handle, name, handle, .expected_rows = -1,
                                                          .ranks = 1, .join_timeout_ms = 1,
                                                          .metric_count = COUNT_OF(metrics),
                                                          .metrics = metrics});
        rig_send_buffer(REQUEST_OPEN, &body);
        rig_run();
        push(handle, text);
        handle_request_codec(&codec, &(struct handle_request){handle});
        rig_send_buffer(handle < 3 ? REQUEST_FINISH : REQUEST_FLUSH, &body);
        rig_run();
    }
    const struct counters *counters = &rig.connection.session->job->context.counters;
    check(counters->datasets_sealed == 2 && !counters->metrics_failed, "the job did not run");
}

static void set_scene(void)
{
    memory_disk_init(&rig.disk, NULL);
    rig_start(false, NULL);
    token_derive(&rig.aggregator.keyring.secrets.list[0], NULL, admin_token, NULL);
    run_job("other", "val" PRIVATE, PRIVATE);
    run_job("third", "val", PRIVATE);
    run_job("default", "val", "\"\x1b");
}

static void ask(char *line)
{
    char *target = line + 1;
    char *blank = *line == 't' ? strchr(target, ' ') : NULL;
    const char *token = *line == 'j' ? rig.token : *line == 'a' ? admin_token : NULL;
    if (blank) {
        *blank = '\0';
        token = blank + 1;
    }
    struct reply reply = admin_answer(&admin, target, token, "", rig.now);
    check(!thread_holds_any_lock(), "a lock was kept");
    if (strcmp(reply.type, "application/json") == 0) {
        json_t *json = json_loadb((const char *)reply.body.data, reply.body.size,
                                  JSON_REJECT_DUPLICATES, NULL);
        check(json_is_object(json), "the answer is not JSON");
        check((reply.status == STATUS_OK) == !json_object_get(json, "error"),
              "the status is wrong");
        json_decref(json);
    }
    bool sees_all = token && strcmp(token, admin_token) == 0;
    check(sees_all || reply.status != STATUS_OK || !strstr(buffer_text(&reply.body), PRIVATE),
          "another job shows");
    buffer_free(&reply.body);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    if (!*admin_token)
        set_scene();
    char *text = strndup((const char *)input, size);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (*line)
            ask(line);
    free(text);
    return 0;
}
