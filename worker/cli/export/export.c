/* `muster export`: a dataset's rows, as files. It is a client of libworker like any other. */
#include <inttypes.h>
#include <jansson.h>
#include <poll.h>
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
#include "worker/cli/print_json.h"

/* After waiting this long, the command says what it is waiting for. */
enum { QUIET_WAIT_MS = 2000 };

/* The state of one run of the command. */
struct export_command {
    struct export_request request;
    sigset_t fatal_signals;
    struct destination destination;
    struct progress progress;

    muster_worker *reader;
    muster_result *result;
    struct layout layout;
    struct writer writer;
    struct python_child python;

    int64_t total_rows;
    int64_t rows; /* in the files that are finished */
    uint64_t bytes;
};

/* The body of a thread that waits for a fatal signal, deletes the unfinished export, erases the
 * progress line, and lets the signal end the process. So the signal takes effect at once, whatever
 * the export is blocked on. */
static void *clean_up_after_signal(void *context)
{
    struct export_command *command = context;
    int number;
    sigwait(&command->fatal_signals, &number);
    destination_abandon(&command->destination);
    progress_clear(&command->progress);
    pthread_sigmask(SIG_UNBLOCK, &command->fatal_signals, NULL);
    raise(number);
    return NULL;
}

/* Blocks those of SIGINT, SIGTERM and SIGHUP that are not ignored, and starts the thread that
 * cleans up when one arrives. Also ignores SIGXFSZ. */
static int start_signal_thread(struct export_command *command, struct muster_error *error)
{
    static const int fatal_signals[] = {SIGINT, SIGTERM, SIGHUP};
    sigemptyset(&command->fatal_signals);
    for (size_t i = 0; i < COUNT_OF(fatal_signals); i++) {
        struct sigaction inherited;
        if (sigaction(fatal_signals[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaddset(&command->fatal_signals, fatal_signals[i]); /* but not under nohup */
    }
    signal(SIGXFSZ, SIG_IGN);
    pthread_sigmask(SIG_BLOCK, &command->fatal_signals, NULL);
    pthread_t thread;
    if (pthread_create(&thread, NULL, clean_up_after_signal, command) != 0)
        return FAIL_START(error, "cannot start a thread");
    pthread_detach(thread);
    return 0;
}

/* Attaches to the dataset, waits until its rows can be read, and sets command->result. If that
 * takes long, it says why on standard error. */
static int wait_for_result(struct export_command *command, struct muster_error *error)
{
    const struct export_request *request = &command->request;
    muster_dataset *dataset;
    TRY(muster_attach(command->reader, request->dataset, request->choice.step,
                      request->choice.generation, &dataset, error));
    int64_t timeout_ms = request->choice.timeout_ms;
    int status = MUSTER_E_TIMEOUT;
    if (timeout_ms == MUSTER_DEFAULT_TIMEOUT || timeout_ms > QUIET_WAIT_MS) {
        status = muster_wait(dataset, QUIET_WAIT_MS, MUSTER_UNPUBLISHED, &command->result, error);
        if (status == MUSTER_E_TIMEOUT)
            fprintf(stderr, "muster: still waiting: %s\n", error->message);
        timeout_ms -= timeout_ms > 0 ? QUIET_WAIT_MS : 0;
    }
    uint32_t flags = MUSTER_UNPUBLISHED | (request->choice.partial ? MUSTER_PARTIAL : 0);
    if (status == MUSTER_E_TIMEOUT || (status != 0 && request->choice.partial))
        status = muster_wait(dataset, timeout_ms, flags, &command->result, error);
    if (!request->choice.partial && (status == MUSTER_E_INCOMPLETE || status == MUSTER_E_TIMEOUT ||
                                     status == MUSTER_E_CONFLICT))
        error_prefix(error, "only --partial would export this: ");
    return status;
}

/* Does everything that comes before an export's first write: sets up signal handling, opens the
 * destination, connects, waits for the dataset to be complete, and readies the encoder, which for
 * Parquet and Arrow is a Python process. Quick checks come first, so that nobody waits for the
 * dataset only to be refused. */
static int prepare_export(struct export_command *command, struct muster_error *error)
{
    const struct export_request *request = &command->request;
    const struct file_format *format = request->format;
    struct destination *destination = &command->destination;
    TRY(start_signal_thread(command, error));
    TRY(destination_open(destination, request->path, request->in_parts ? format->name : NULL,
                         error));
    if (!format->is_text && isatty(destination->file))
        return FAIL(error, MUSTER_E_INVALID, "%s is not for a terminal; name a file, or add a pipe",
                    format->name);
    TRY(login_connect(&request->login, &command->reader, error));
    if (!format->native)
        TRY(python_start(&command->python, format->name, error));
    TRY(wait_for_result(command, error));

    const struct muster_summary *summary = muster_summary(command->result);
    command->total_rows = summary->rows;
    if ((summary->rows - 1) / request->limits.rows >= MAX_PARTS)
        return FAIL(error, MUSTER_E_LIMIT,
                    "an export may have %d parts; for %" PRId64
                    " rows, give --part-rows of at least %" PRId64,
                    MAX_PARTS, summary->rows, (summary->rows - 1) / MAX_PARTS + 1);
    TRY(export_request_layout(request, summary, &command->layout, error));
    if (!format->native)
        return python_send_request(&command->python, request, &command->layout,
                                   &command->total_rows, error);
    return writer_init(&command->writer, file_format_writer(format, request->guards_formulas),
                       command->result, &command->layout, error);
}

/* The output's on_progress hook: updates the export's progress line on the terminal. */
static int show_progress(const struct output *output, struct muster_error *error)
{
    (void)error;
    struct export_command *command = output->context;
    progress_update(&command->progress, command->rows + output->rows,
                    command->bytes + output->bytes);
    return 0;
}

/* Writes every file of the export, showing progress and counting rows and bytes, and then gives the
 * export its final name. A dataset with no rows still makes one file. */
static int write_files(struct export_command *command, struct muster_error *error)
{
    struct destination *destination = &command->destination;
    progress_begin(&command->progress, command->total_rows, !isatty(destination->file));
    do {
        struct output output;
        TRY(destination_begin_file(destination, &output, error));
        output.on_progress = show_progress;
        output.context = command;
        TRY(command->request.format->native
                ? writer_write_file(&command->writer, command->request.limits, &output, error)
                : python_write_file(&command->python, &output, error));
        TRY(destination_end_file(destination, error));
        command->rows += output.rows;
        command->bytes += output.bytes;
    } while (command->rows < command->total_rows);
    return destination_publish(destination, error);
}

/* Prints what was exported as one JSON object. */
static int print_summary_json(const struct export_command *command, struct muster_error *error)
{
    const struct muster_summary *summary = muster_summary(command->result);
    const char *path = command->request.path;
    json_t *json =
        json_pack("{s:s, s:I, s:I, s:b, s:I, s:s, s:s, s:I, s:I}", "name", summary->name, "step",
                  (json_int_t)summary->step, "generation", (json_int_t)summary->generation,
                  "complete", summary->complete, "rows", (json_int_t)command->rows, "path",
                  text_is_utf8(path, strlen(path)) ? path : command->destination.shown, "format",
                  command->request.format->name, "files", (json_int_t)command->destination.files,
                  "bytes", (json_int_t)command->bytes);
    bool printed = print_json(json, 0);
    json_decref(json);
    return printed ? 0 : FAIL(error, MUSTER_E_SYSTEM, "cannot write the summary as JSON");
}

/* Prints what was exported as one line for a person. */
static void print_summary_line(const struct export_command *command)
{
    const struct muster_summary *summary = muster_summary(command->result);
    const struct destination *destination = &command->destination;
    char size[16], parts[48] = "";
    if (destination->kind == TO_PARTS)
        snprintf(parts, sizeof parts, "%" PRId64 " part%s of ", destination->files,
                 plural((uint64_t)destination->files));
    text_print_line(stdout,
                    "%s, step %" PRId64 ", generation %" PRId64 ": %" PRId64 " row%s, %s, in %s%s",
                    summary->name, summary->step, summary->generation, command->rows,
                    plural((uint64_t)command->rows), describe_size((double)command->bytes, size),
                    parts, destination->shown);
}

/* Prints the result's warnings on standard error, and then what was exported on standard output: as
 * JSON for --json, and else as a line, unless the rows went to a stream. */
static int print_summary(const struct export_command *command, struct muster_error *error)
{
    const struct muster_summary *summary = muster_summary(command->result);
    for (const char *line = summary->warning; *line; line += *line == '\n') {
        int length = (int)strcspn(line, "\n");
        text_print_line(stderr, "muster: warning: %.*s", length, line);
        line += length;
    }
    if (!summary->complete)
        text_print_line(stderr, "muster: this is a partial export: %s", summary->problem);
    if (command->request.json)
        return print_summary_json(command, error);
    if (command->destination.kind != TO_STREAM)
        print_summary_line(command);
    return 0;
}

/* Ends this process quietly by SIGPIPE, as a pipeline expects, if the rows' reader has gone. */
static void exit_if_reader_has_gone(const struct destination *destination)
{
    struct pollfd stream = {.fd = destination->file};
    if (destination->kind == TO_STREAM && poll(&stream, 1, 0) > 0) {
        signal(SIGPIPE, SIG_DFL);
        raise(SIGPIPE);
    }
}

int command_export(char **argv)
{
    /* Static, because the signal thread uses it for as long as the process lives. */
    static struct export_command command = {.destination = DESTINATION_INIT};
    struct muster_error error;
    signal(SIGPIPE, SIG_IGN); /* a message that nobody reads must not end the export */
    int status = export_request_parse(argv, &command.request, &error);
    if (status == 0)
        status = prepare_export(&command, &error);
    if (status == 0)
        status = write_files(&command, &error);
    progress_clear(&command.progress);
    if (status != 0)
        exit_if_reader_has_gone(&command.destination);
    destination_close(&command.destination);
    if (status == 0)
        status = print_summary(&command, &error);

    python_stop(&command.python);
    writer_free(&command.writer);
    layout_free(&command.layout);
    muster_result_free(command.result);
    muster_close(command.reader, MUSTER_DEFAULT_TIMEOUT, NULL);
    return status == 0 ? EXIT_SUCCESS : command_report_error(&error);
}
