#include "server/job/partial_file.h"

#include <stdlib.h>

#include "server/job/handle.h"

void partial_file_wake(const struct dataset_entry *entry)
{
    for (const struct dataset_waiter *waiter = entry->waiters; waiter; waiter = waiter->next)
        waker_wake(waiter->waker);
}

void partial_file_end_claim(const struct handle *writer, const char *note)
{
    if (!writer->entry || writer->entry->partial_file.writer != writer)
        return;
    struct partial_file *file = &writer->entry->partial_file;
    char *copy = note ? strdup(note) : NULL;
    if (copy) {
        free(file->note);
        file->note = copy;
        file->reported = file->claims;
        file->reported_rows = file->claimed_rows;
    }
    file->writer = NULL;
    partial_file_wake(writer->entry);
}
