#include "worker/formats/output.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "common/base/limits.h"
#include "common/base/text.h"

enum { STEP_BYTES = 8 * MIB, PROGRESS_INTERVAL_MS = 100 };

int output_write_at(struct output *output, uint64_t offset, const void *bytes, size_t size,
                    struct muster_error *error)
{
    for (size_t done = 0; done < size;) {
        TRY(output->on_progress(output, error));
        const char *rest = (const char *)bytes + done;
        size_t step = MIN(size - done, STEP_BYTES);
        ssize_t written = output->can_seek
                              ? pwrite(output->descriptor, rest, step, (off_t)(offset + done))
                              : write(output->descriptor, rest, step);
        if (written < 0 && errno == EAGAIN)
            poll(&(struct pollfd){output->descriptor, POLLOUT}, 1, PROGRESS_INTERVAL_MS);
        else if (written < 0 && errno != EINTR)
            return FAIL_ERRNO(error, "cannot write to %s", output->name);
        if (written <= 0)
            continue;
        done += (size_t)written;
        output->bytes += (size_t)written;
        /* The disk then works while the next rows are encoded, and not all at the final sync. */
        if (output->can_seek && output->bytes % STEP_BYTES < (size_t)written)
            sync_file_range(output->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
    }
    return 0;
}

/* Appends text to the output with every control character but the newline written as \xNN. */
static int write_escaped_for_terminal(struct output *output, const char *text, size_t size,
                                      struct muster_error *error)
{
    struct buffer shown = {0};
    for (const char *end = text + size; text < end; text++) {
        const char *line_end = memchr(text, '\n', (size_t)(end - text));
        text_escape(&shown, text, (size_t)((line_end ? line_end : end) - text), SIZE_MAX);
        if (!line_end)
            break;
        buffer_append(&shown, "\n", 1);
        text = line_end;
    }
    int status = shown.failed
                     ? FAIL_MEMORY(error)
                     : output_write_at(output, output->bytes, shown.data, shown.size, error);
    buffer_free(&shown);
    return status;
}

int output_write(struct output *output, const void *bytes, size_t size, struct muster_error *error)
{
    return output->is_terminal && size ? write_escaped_for_terminal(output, bytes, size, error)
                                       : output_write_at(output, output->bytes, bytes, size, error);
}
