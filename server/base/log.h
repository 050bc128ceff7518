/* One line on standard error for each event, as text or JSON. Whatever users supplied is escaped.
 * A line that is logged under a lock is written after the unlock. */
#ifndef SERVER_BASE_LOG_H
#define SERVER_BASE_LOG_H

#include <stdbool.h>

#include "common/base/emit.h"

enum log_level { LOG_DEBUG, LOG_INFO, LOG_WARNING, LOG_ERROR, LOG_NOTHING };

extern const char *const log_level_names[LOG_NOTHING];

/* Sets the least level that is logged. Until then nothing is. Call it before any thread starts. */
void log_set_level(enum log_level level);
/* Chooses JSON or text for log lines. Call it before any thread starts. */
void log_set_json(bool json);

bool log_is_json(void);

/* Logs a printf-style line that is about no particular job, unless `level` is below the least level
 * that is logged. */
void log_event(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

/* What an event concerns, for JSON's members. Text names the job, and leaves the rest to the
 * message. */
struct log_topic {
    const char *event;
    const char *job;     /* or NULL */
    const char *dataset; /* or NULL, and then the next two do not count */
    int64_t step;
    int64_t generation;
    bool has_rank;
    uint32_t rank;
};

/* Logs a line about the job, dataset or rank that `topic` names. */
void log_about(enum log_level level, struct log_topic topic, const char *format, ...)
    PRINTF_LIKE(3);

/* Begins an audit line, which is a JSON object in either format, for the caller to add members to.
 * Pass it to log_end_audit_line. */
struct emitter log_begin_audit_line(enum log_level level, const struct log_topic *topic);

/* Logs and frees an audit line, which gets `message` as its last member. */
void log_end_audit_line(enum log_level level, struct emitter *line, const char *message);

/* A copy of the log topic that also names a rank. */
static inline struct log_topic log_with_rank(struct log_topic topic, uint32_t rank)
{
    topic.has_rank = true;
    topic.rank = rank;
    return topic;
}

#endif
