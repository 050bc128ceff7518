#include "server/base/log.h"

#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/text.h"

static enum log_level threshold = LOG_NOTHING;

void log_set_level(enum log_level level)
{
    threshold = level;
}

/* A pipe that nobody reads must not stop the aggregator, so lines that do not fit are counted. */
static void write_line(const char *stamp, enum log_level level, const char *text)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static size_t dropped;
    pthread_mutex_lock(&lock);
    char before[96] = "";
    if (dropped)
        snprintf(before, sizeof before, "%s muster: warning: %zu lines were dropped\n", stamp,
                 dropped);
    bool has_room = poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, 0) != 0;
    if (has_room)
        fprintf(stderr, "%s%s muster: %s%s\n", before, stamp,
                level == LOG_WARNING ? "warning: " : "", text);
    dropped = has_room ? 0 : dropped + 1;
    pthread_mutex_unlock(&lock);
}

void log_event(enum log_level level, const char *format, ...)
{
    if (level < threshold)
        return;
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    char stamp[32];
    time_t now = time(NULL);
    struct tm calendar;
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &calendar));
    struct buffer line = {0};
    text_escape(&line, text, strlen(text), sizeof text);
    write_line(stamp, level, buffer_text(&line));
    buffer_free(&line);
}
