/* Appends to the file of a launch or a session. These never fail a worker, so that a full disk can
 * still be read and cleared. If a record cannot be written the file is removed, and after a restart
 * the worker is told that it was lost. */
#ifndef SERVER_JOURNAL_OPTIONAL_RECORD_H
#define SERVER_JOURNAL_OPTIONAL_RECORD_H

#include "server/journal/record.h"

/* Appends a record to a launch's or session's file, and closes that again, since it is written
 * seldom. If the write fails, the file is removed. */
void optional_record_append(struct journal_file *file, uint32_t type, const void *body,
                            size_t size);

/* Appends a record to a launch's or session's file, closes that, and frees the body. If the write
 * fails, the file is removed. */
void optional_record_append_buffer(struct journal_file *file, uint32_t type, struct buffer *body);

#endif
