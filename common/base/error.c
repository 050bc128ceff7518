#include "common/base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

#include "common/base/text.h"

enum { MAX_CHARACTER_BYTES = 4 };

/* Sets the error's message to the formatted text, `separator` and `tail`, escaped and cut to fit.
 * Arguments may point into `error`. */
static void format_message(struct muster_error *error, const char *format, va_list arguments,
                           const char *separator, const char *tail)
{
    char text[sizeof error->message + MAX_CHARACTER_BYTES]; /* so that a cut here never shows */
    size_t length = (size_t)vsnprintf(text, sizeof text, format, arguments);
    if (length < sizeof text)
        snprintf(text + length, sizeof text - length, "%s%s", separator, tail);
    text_escape_to_fit(error->message, sizeof error->message, text);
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

const char *errno_explain(int cause, char out[static ERRNO_TEXT_BYTES])
{
    struct rlimit files;
    if (cause != EMFILE || getrlimit(RLIMIT_NOFILE, &files) != 0)
        return strerror_r(cause, out, ERRNO_TEXT_BYTES);
    snprintf(out, ERRNO_TEXT_BYTES, "Too many open files; raise `ulimit -%sn`, which is %ju",
             files.rlim_cur == files.rlim_max ? "H" : "", (uintmax_t)files.rlim_cur);
    return out;
}

void error_set_errno(struct muster_error *error, const char *format, ...)
{
    if (!error)
        return;
    char space[ERRNO_TEXT_BYTES];
    const char *reason = errno_explain(errno, space);
    va_list arguments;
    va_start(arguments, format);
    format_message(error, format, arguments, ": ", reason);
    va_end(arguments);
    error->code = MUSTER_E_SYSTEM;
}

void error_set_not_started(struct muster_error *error, const char *format, ...)
{
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    format_message(error, format, arguments, ": ",
                   "there are too many processes and threads, or too little memory; raise "
                   "`ulimit -u`, or the container's limit on pids");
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
