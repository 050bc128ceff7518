#include "common/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Sets the error's message to the formatted text, `separator` and `tail`, cut to fit. Arguments may
 * point into `error`. */
static void format_message(struct muster_error *error, const char *format, va_list arguments,
                           const char *separator, const char *tail)
{
    char text[sizeof error->message];
    size_t length = (size_t)vsnprintf(text, sizeof text, format, arguments);
    if (length < sizeof text)
        length += (size_t)snprintf(text + length, sizeof text - length, "%s%s", separator, tail);
    if (length >= sizeof text) {
        length = sizeof text - sizeof "...";
        while (length > 0 && (text[length] & 0xC0) == 0x80) /* never cut a character in two */
            length--;
        memcpy(text + length, "...", sizeof "...");
    }
    memcpy(error->message, text, strlen(text) + 1);
}

void error_set(struct muster_error *error, int code, const char *format, ...)
{
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    format_message(error, format, arguments, "", "");
    va_end(arguments);
    error->code = code;
}

void error_set_errno(struct muster_error *error, const char *format, ...)
{
    if (!error)
        return;
    char space[128];
    const char *reason = strerror_r(errno, space, sizeof space);
    va_list arguments;
    va_start(arguments, format);
    format_message(error, format, arguments, ": ", reason);
    va_end(arguments);
    error->code = MUSTER_E_SYSTEM;
}

void error_prefix(struct muster_error *error, const char *format, ...)
{
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    format_message(error, format, arguments, "", error->message);
    va_end(arguments);
}
