/* One line on standard error for each event. Whatever users supplied is escaped. */
#ifndef SERVER_BASE_LOG_H
#define SERVER_BASE_LOG_H

#include "common/base.h"

enum log_level { LOG_INFO, LOG_WARNING, LOG_NOTHING };

/* Call before any thread starts. Until then nothing is logged. */
void log_set_level(enum log_level level);

void log_event(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#endif
