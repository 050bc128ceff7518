/* One convention: return 0 or a muster_status, and describe a failure where its cause is known. */
#ifndef COMMON_BASE_ERROR_H
#define COMMON_BASE_ERROR_H

#include <muster/types.h>

#include "common/base/base.h"

/* Sets the error's code and formatted message, which is escaped as by text_escape, and cut to fit.
 * Does nothing if `error` is NULL. */
void error_set(struct muster_error *error, int code, const char *format, ...) PRINTF_LIKE(3);

enum { ERRNO_TEXT_BYTES = 128 };

/* Returns the text of an errno, which may be in `out`. That of EMFILE has the cure too. */
const char *errno_explain(int cause, char out[static ERRNO_TEXT_BYTES]);

/* Sets the error to MUSTER_E_SYSTEM, with the formatted message, ": " and errno_explain's text.
 * Does nothing if `error` is NULL. */
void error_set_errno(struct muster_error *error, const char *format, ...) PRINTF_LIKE(2);

/* Sets the error to MUSTER_E_SYSTEM for a failed pthread_create or fork, with the formatted
 * message, the cause and the cure. Does nothing if `error` is NULL. */
void error_set_not_started(struct muster_error *error, const char *format, ...) PRINTF_LIKE(2);

/* Puts formatted text in front of the error's message. Does nothing if `error` is NULL. */
void error_prefix(struct muster_error *error, const char *format, ...) PRINTF_LIKE(2);

/* Macros, so that readers and analysers see which code comes back. */
#define FAIL(error, code, ...) (error_set(error, code, __VA_ARGS__), (code))
#define FAIL_ERRNO(error, ...) (error_set_errno(error, __VA_ARGS__), MUSTER_E_SYSTEM)
#define FAIL_START(error, ...) (error_set_not_started(error, __VA_ARGS__), MUSTER_E_SYSTEM)
#define FAIL_MEMORY(error) FAIL(error, MUSTER_E_NO_MEMORY, "out of memory")

/* Returns the status of `call` from the enclosing function unless it is 0. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int status_ = (call);                                                                      \
        if (status_ != 0)                                                                          \
            return status_;                                                                        \
    } while (0)

/* Copies `recorded` to `error` if it holds a failure, and returns its code. */
static inline int error_copy(struct muster_error *error, const struct muster_error *recorded)
{
    if (error && recorded->code)
        *error = *recorded;
    return recorded->code;
}

#endif
