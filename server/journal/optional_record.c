#include "server/journal/optional_record.h"

#include "server/base/log.h"

/* Closes a journal file after a write. If `status` says that the write failed, it warns and removes
 * the file. */
static void close_or_discard(struct journal_file *file, int status,
                             const struct muster_error *error)
{
    journal_close(file);
    if (status == 0)
        return;
    log_event(LOG_WARNING, "a worker will not outlast a restart: %s", error->message);
    journal_discard(file, REMOVE_AFTER_UNLOCK);
}

void optional_record_append(struct journal_file *file, uint32_t type, const void *body, size_t size)
{
    struct muster_error error;
    close_or_discard(file, record_append(file, type, body, size, &error), &error);
}

void optional_record_append_buffer(struct journal_file *file, uint32_t type, struct buffer *body)
{
    struct muster_error error;
    close_or_discard(file, record_append_buffer(file, type, body, &error), &error);
}
