/* Appends to the file of a launch or a session. These never fail a worker, so that a full disk can
 * still be read and cleared. If a record cannot be written the file is removed, and after a restart
 * the worker is told that it was lost. */
#ifndef SERVER_JOURNAL_OPTIONAL_RECORD_H
#define SERVER_JOURNAL_OPTIONAL_RECORD_H

#include "server/journal/record.h"

/* These files are written seldom, so each is closed again. */
void optional_record_append(struct journal_file *file, uint32_t type, const void *body,
                            size_t size);

/* As optional_record_append, and frees the body. */
void optional_record_append_buffer(struct journal_file *file, uint32_t type, struct buffer *body);

#endif
