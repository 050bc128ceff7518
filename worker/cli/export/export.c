/* `muster export`: a dataset's rows, as files. It is a client of libworker like any other. */
#include <inttypes.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "worker/cli/export/destination.h"
#include "worker/cli/export/progress.h"
#include "worker/cli/export/python.h"
#include "worker/cli/export/request.h"

/* After that long, a person is told what is being waited for. */
enum { QUIET_WAIT_MS = 2000 };

struct transfer {
    struct export_request request;
    sigset_t endings;
    struct destination destination;
    struct progress progress;

    muster_worker *reader;
    muster_result *result;
    struct layout layout;
    struct writer writer;
    struct python python;

    int64_t total_rows;
    int64_t rows; /* in the files that are finished */
    uint64_t bytes;
};

/* On a thread of its own, a signal is answered at once, whatever the export is waiting for. */
static void *await_ending(void *context)
{
    struct transfer *transfer = context;
    int number;
    sigwait(&transfer->endings, &number);
    destination_abandon(&transfer->destination);
    progress_clear(&transfer->progress);
    pthread_sigmask(SIG_UNBLOCK, &transfer->endings, NULL);
    raise(number);
    return NULL;
}

static int tidy_up_on_signals(struct transfer *transfer, struct muster_error *error)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP};
    sigemptyset(&transfer->endings);
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct sigaction inherited;
        if (sigaction(endings[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaddset(&transfer->endings, endings[i]); /* but not under nohup */
    }
    signal(SIGXFSZ, SIG_IGN);
    pthread_sigmask(SIG_BLOCK, &transfer->endings, NULL);
    pthread_t thread;
    if (pthread_create(&thread, NULL, await_ending, transfer) != 0)
        return FAIL(error, MUSTER_E_SYSTEM, "cannot start a thread");
    pthread_detach(thread);
    return 0;
}

static int await_rows(struct transfer *transfer, struct muster_error *error)
{
    const struct export_request *request = &transfer->request;
    muster_dataset *dataset;
    TRY(muster_attach(transfer->reader, request->dataset, request->choice.step,
                      request->choice.generation, &dataset, error));
    int64_t timeout_ms = request->choice.timeout_ms;
    int status = MUSTER_E_TIMEOUT;
    if (timeout_ms == MUSTER_DEFAULT_TIMEOUT || timeout_ms > QUIET_WAIT_MS) {
        status = muster_wait(dataset, QUIET_WAIT_MS, MUSTER_UNPUBLISHED, &transfer->result, error);
        if (status == MUSTER_E_TIMEOUT)
            fprintf(stderr, "muster: still waiting: %s\n", error->message);
        timeout_ms -= timeout_ms > 0 ? QUIET_WAIT_MS : 0;
    }
    uint32_t flags = MUSTER_UNPUBLISHED | (request->choice.partial ? MUSTER_PARTIAL : 0);
    if (status == MUSTER_E_TIMEOUT || (status != 0 && request->choice.partial))
        status = muster_wait(dataset, timeout_ms, flags, &transfer->result, error);
    if (!request->choice.partial && (status == MUSTER_E_INCOMPLETE || status == MUSTER_E_TIMEOUT ||
                                     status == MUSTER_E_CONFLICT))
        error_prefix(error, "only --partial would export this: ");
    return status;
}

static int read_batch(void *result, int64_t first_row, const uint32_t *fields, size_t field_count,
                      struct row_batch *out, struct muster_error *error)
{
    struct muster_batch *batch;
    TRY(muster_read(result, first_row, fields, field_count, &batch, error));
    *out = (struct row_batch){batch->rows, batch->columns, batch};
    return 0;
}

static void release_batch(void *batch)
{
    muster_batch_free(batch);
}

/* What can be refused sooner is done first, so that nobody waits for a seal in vain. */
static int prepare(struct transfer *transfer, struct muster_error *error)
{
    const struct export_request *request = &transfer->request;
    const struct export_format *format = request->format;
    struct destination *destination = &transfer->destination;
    TRY(tidy_up_on_signals(transfer, error));
    TRY(destination_open(destination, request->path, request->in_parts ? format->name : NULL,
                         error));
    if (!format->is_text && isatty(destination->file))
        return FAIL(error, MUSTER_E_INVALID, "%s is not for a terminal; name a file, or add a pipe",
                    format->name);
    TRY(login_connect(&request->login, &transfer->reader, error));
    if (!format->native)
        TRY(python_start(&transfer->python, format->name, error));
    TRY(await_rows(transfer, error));

    const struct muster_summary *summary = muster_summary(transfer->result);
    transfer->total_rows = summary->rows;
    if ((summary->rows - 1) / request->limits.rows >= MAX_PARTS)
        return FAIL(error, MUSTER_E_LIMIT,
                    "an export may have %d parts; for %" PRId64
                    " rows, give --part-rows of at least %" PRId64,
                    MAX_PARTS, summary->rows, (summary->rows - 1) / MAX_PARTS + 1);
    TRY(export_request_layout(request, summary, &transfer->layout, error));
    if (!format->native)
        return python_order(&transfer->python, request, &transfer->layout, &transfer->total_rows,
                            error);
    const struct row_source source = {read_batch, release_batch, transfer->result};
    return writer_init(&transfer->writer, format->native, &source, &transfer->layout, error);
}

static int show_progress(const struct output *output, struct muster_error *error)
{
    (void)error;
    struct transfer *transfer = output->context;
    progress_update(&transfer->progress, transfer->rows + output->rows,
                    transfer->bytes + output->bytes);
    return 0;
}

/* A dataset with no rows still makes one file. */
static int write_files(struct transfer *transfer, struct muster_error *error)
{
    struct destination *destination = &transfer->destination;
    progress_begin(&transfer->progress, transfer->total_rows, !isatty(destination->file));
    do {
        struct output output;
        TRY(destination_begin_file(destination, &output, error));
        output.check_in = show_progress;
        output.context = transfer;
        TRY(transfer->request.format->native
                ? writer_write_file(&transfer->writer, transfer->request.limits, &output, error)
                : python_write_file(&transfer->python, &output, error));
        TRY(destination_end_file(destination, error));
        transfer->rows += output.rows;
        transfer->bytes += output.bytes;
    } while (transfer->rows < transfer->total_rows);
    return destination_publish(destination, error);
}

static int print_json(const struct transfer *transfer, struct muster_error *error)
{
    const struct muster_summary *summary = muster_summary(transfer->result);
    const char *path = transfer->request.path;
    json_t *json =
        json_pack("{s:s, s:I, s:I, s:b, s:I, s:s, s:s, s:I, s:I}", "name", summary->name, "step",
                  (json_int_t)summary->step, "generation", (json_int_t)summary->generation,
                  "complete", summary->complete, "rows", (json_int_t)transfer->rows, "path",
                  text_is_utf8(path, strlen(path)) ? path : transfer->destination.shown, "format",
                  transfer->request.format->name, "files", (json_int_t)transfer->destination.files,
                  "bytes", (json_int_t)transfer->bytes);
    int status = json_dumpf(json, stdout, 0);
    json_decref(json);
    if (status != 0 || putchar('\n') == EOF)
        return FAIL(error, MUSTER_E_SYSTEM, "cannot write the summary as JSON");
    return 0;
}

static void print_sentence(const struct transfer *transfer)
{
    const struct muster_summary *summary = muster_summary(transfer->result);
    const struct destination *destination = &transfer->destination;
    char size[16];
    printf("%s, step %" PRId64 ", generation %" PRId64 ": %" PRId64 " row%s, %s, in ",
           summary->name, summary->step, summary->generation, transfer->rows,
           plural((uint64_t)transfer->rows), describe_size((double)transfer->bytes, size));
    if (destination->kind == TO_PARTS)
        printf("%" PRId64 " part%s of ", destination->files, plural((uint64_t)destination->files));
    puts(destination->shown);
}

static int report(const struct transfer *transfer, struct muster_error *error)
{
    const struct muster_summary *summary = muster_summary(transfer->result);
    for (const char *line = summary->warning; *line; line += *line == '\n') {
        int length = (int)strcspn(line, "\n");
        fprintf(stderr, "muster: warning: %.*s\n", length, line);
        line += length;
    }
    if (!summary->complete)
        fprintf(stderr, "muster: this is a partial export: %s\n", summary->problem);
    if (transfer->request.json)
        TRY(print_json(transfer, error));
    else if (transfer->destination.kind != TO_STREAM)
        print_sentence(transfer);
    return fflush(stdout) == 0 ? 0 : FAIL_ERRNO(error, "cannot print the summary");
}

int command_export(char **argv)
{
    /* The thread that awaits signals uses it for as long as the process lives. */
    static struct transfer transfer = {.destination = DESTINATION_INIT};
    struct muster_error error;
    int status = export_request_parse(argv, &transfer.request, &error);
    if (status == 0)
        status = prepare(&transfer, &error);
    if (status == 0)
        status = write_files(&transfer, &error);
    progress_clear(&transfer.progress);
    destination_close(&transfer.destination);
    if (status == 0)
        status = report(&transfer, &error);

    python_stop(&transfer.python);
    writer_free(&transfer.writer);
    layout_free(&transfer.layout);
    muster_result_free(transfer.result);
    muster_close(transfer.reader, MUSTER_DEFAULT_TIMEOUT, NULL);
    return status == 0 ? EXIT_SUCCESS : command_report_error(&error);
}
