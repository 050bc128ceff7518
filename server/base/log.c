#include "server/base/log.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/text.h"
#include "server/base/lock.h"

enum { MAX_MESSAGE_BYTES = 2048, STAMP_BYTES = 32 };

const char *const log_level_names[LOG_NOTHING] = {"debug", "info", "warning", "error"};

static enum log_level threshold = LOG_NOTHING;
static bool as_json;

void log_set_level(enum log_level level)
{
    threshold = level;
}

void log_set_json(bool json)
{
    as_json = json;
}

bool log_is_json(void)
{
    return as_json;
}

/* Writes the current UTC time to `out` in ISO 8601, and returns `out`. */
static const char *format_timestamp(char out[static STAMP_BYTES])
{
    struct timespec now;
    struct tm calendar;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t size = strftime(out, STAMP_BYTES, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &calendar));
    snprintf(out + size, STAMP_BYTES - size, ".%03dZ", (int)(now.tv_nsec / 1000000));
    return out;
}

/* Begins a JSON object after the text `prefix`, with the members that come before the message. */
static struct emitter begin_json(const char *prefix, enum log_level level,
                                 const struct log_topic *topic)
{
    char stamp[STAMP_BYTES];
    struct emitter out = {0};
    buffer_append(&out.text, prefix, strlen(prefix));
    emit_object(&out, NULL);
    emit_text(&out, "time", format_timestamp(stamp));
    emit_text(&out, "level", log_level_names[level]);
    if (topic->event)
        emit_text(&out, "event", topic->event);
    if (topic->job)
        emit_text(&out, "job", topic->job);
    if (topic->dataset) {
        emit_text(&out, "dataset", topic->dataset);
        emit_integer(&out, "step", topic->step);
        emit_integer(&out, "generation", topic->generation);
    }
    if (topic->has_rank)
        emit_integer(&out, "rank", topic->rank);
    return out;
}

static struct buffer format_line_as_json(enum log_level level, const struct log_topic *topic,
                                         const char *message)
{
    struct emitter out = begin_json("", level, topic);
    emit_text(&out, "message", message);
    emit_object_end(&out);
    return out.text;
}

static struct buffer format_line_as_text(enum log_level level, const struct log_topic *topic,
                                         const char *message)
{
    char stamp[STAMP_BYTES];
    struct buffer line = {0};
    buffer_printf(&line, "%s muster: ", format_timestamp(stamp));
    if (level != LOG_INFO)
        buffer_printf(&line, "%s: ", log_level_names[level]);
    if (topic->job)
        buffer_printf(&line, "job \"%s\": ", topic->job);
    text_escape(&line, message, strlen(message), MAX_MESSAGE_BYTES);
    return line;
}

/* Ends a line, and returns its text for the caller to free, or NULL if there was no memory. */
static char *end_line(struct buffer line)
{
    buffer_append(&line, "\n", sizeof "\n");
    if (line.failed)
        buffer_free(&line);
    return (char *)line.data;
}

/* Formats a log line as text or JSON, for the caller to free. Returns NULL if there is no
 * memory. */
static char *format_line(enum log_level level, const struct log_topic *topic, const char *message)
{
    return end_line((as_json ? format_line_as_json : format_line_as_text)(level, topic, message));
}

/* Writes a line to standard error and frees it. Returns whether it was written: a pipe that nobody
 * reads must not stop the aggregator, so this gives up if it would wait. */
static bool try_to_write_line(char *line)
{
    bool written = line && poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, 0) != 0 &&
                   fputs(line, stderr) != EOF;
    free(line);
    return written;
}

/* Writes a line to standard error and frees it, after reporting how many earlier ones were dropped.
 * A line that is NULL or cannot be written at once counts as dropped. */
static void write_line(void *line)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static size_t dropped;
    pthread_mutex_lock(&mutex);
    if (dropped) {
        char report[64];
        snprintf(report, sizeof report, "%zu lines were dropped", dropped);
        if (try_to_write_line(
                format_line(LOG_WARNING, &(struct log_topic){"lines_dropped"}, report)))
            dropped = 0;
    }
    dropped += !try_to_write_line(line);
    pthread_mutex_unlock(&mutex);
}

/* Formats a log line, unless its level is too low, and writes it once this thread holds no lock. */
static void log_formatted(enum log_level level, const struct log_topic *topic, const char *format,
                          va_list arguments)
{
    if (level < threshold)
        return;
    char message[MAX_MESSAGE_BYTES];
    vsnprintf(message, sizeof message, format, arguments);
    after_unlock(write_line, format_line(level, topic, message));
}

void log_event(enum log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_formatted(level, &(struct log_topic){0}, format, arguments);
    va_end(arguments);
}

void log_about(enum log_level level, struct log_topic topic, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    log_formatted(level, &topic, format, arguments);
    va_end(arguments);
}

struct emitter log_begin_audit_line(enum log_level level, const struct log_topic *topic)
{
    char stamp[STAMP_BYTES], prefix[2 * STAMP_BYTES];
    snprintf(prefix, sizeof prefix, "%s muster: audit: ", format_timestamp(stamp));
    struct emitter line = begin_json(as_json ? "" : prefix, level, topic);
    emit_bool(&line, "audit", true);
    return line;
}

void log_end_audit_line(enum log_level level, struct emitter *line, const char *message)
{
    emit_text(line, "message", message);
    emit_object_end(line);
    if (level < threshold)
        buffer_free(&line->text);
    else
        after_unlock(write_line, end_line(line->text));
}
