#include "server/base/log.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/emit.h"
#include "common/base/text.h"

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

static const char *stamp_now(char out[static STAMP_BYTES])
{
    struct timespec now;
    struct tm calendar;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t size = strftime(out, STAMP_BYTES, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &calendar));
    snprintf(out + size, STAMP_BYTES - size, ".%03dZ", (int)(now.tv_nsec / 1000000));
    return out;
}

static struct buffer format_json(enum log_level level, const struct log_topic *topic,
                                 const char *message)
{
    char stamp[STAMP_BYTES];
    struct emitter out = {0};
    emit_object(&out, NULL);
    emit_text(&out, "time", stamp_now(stamp));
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
    emit_text(&out, "message", message);
    emit_object_end(&out);
    return out.text;
}

static struct buffer format_text(enum log_level level, const struct log_topic *topic,
                                 const char *message)
{
    char stamp[STAMP_BYTES];
    struct buffer line = {0};
    buffer_printf(&line, "%s muster: ", stamp_now(stamp));
    if (level != LOG_INFO)
        buffer_printf(&line, "%s: ", log_level_names[level]);
    if (topic->job)
        buffer_printf(&line, "job \"%s\": ", topic->job);
    text_escape(&line, message, strlen(message), MAX_MESSAGE_BYTES);
    return line;
}

/* A pipe that nobody reads must not stop the aggregator, so this gives up if it would wait. */
static bool write_line(enum log_level level, const struct log_topic *topic, const char *message)
{
    if (poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, 0) == 0)
        return false;
    struct buffer line = (as_json ? format_json : format_text)(level, topic, message);
    buffer_append(&line, "\n", 1);
    bool written = !line.failed && fwrite(line.data, line.size, 1, stderr) == 1;
    buffer_free(&line);
    return written;
}

static void record(enum log_level level, const struct log_topic *topic, const char *format,
                   va_list arguments)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static size_t dropped;
    if (level < threshold)
        return;
    char message[MAX_MESSAGE_BYTES];
    vsnprintf(message, sizeof message, format, arguments);

    pthread_mutex_lock(&lock);
    char apology[64];
    snprintf(apology, sizeof apology, "%zu lines were dropped", dropped);
    if (dropped && write_line(LOG_WARNING, &(struct log_topic){"lines_dropped"}, apology))
        dropped = 0;
    dropped += !write_line(level, topic, message);
    pthread_mutex_unlock(&lock);
}

void log_event(enum log_level level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(level, &(struct log_topic){0}, format, arguments);
    va_end(arguments);
}

void log_about(enum log_level level, struct log_topic topic, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    record(level, &topic, format, arguments);
    va_end(arguments);
}
