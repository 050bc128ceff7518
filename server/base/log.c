#include "server/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"

static enum log_level threshold = LOG_NOTHING;

void log_set_level(enum log_level level)
{
    threshold = level;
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
    fprintf(stderr, "%s muster: %s%s\n", stamp, level == LOG_WARNING ? "warning: " : "",
            buffer_text(&line));
    buffer_free(&line);
}
