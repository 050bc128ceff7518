#include "worker/cli/export/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/text.h"

/* An export that is over sooner needs no line. */
enum { FIRST_MS = 500, INTERVAL_MS = 200 };

#define ERASE_LINE "\r\033[K"

void progress_begin(struct progress *progress, int64_t total_rows, bool wanted)
{
    progress->total_rows = total_rows;
    progress->started_ms = clock_ms();
    progress->next_ms = wanted && isatty(STDERR_FILENO) ? progress->started_ms + FIRST_MS : NEVER;
}

/* How many columns the progress line may take. A line that wrapped could not be erased. */
static int line_width(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col - 1 : 79;
}

void progress_update(struct progress *progress, int64_t rows, uint64_t bytes)
{
    if (progress->next_ms == NEVER || clock_ms() < progress->next_ms)
        return;
    double seconds = seconds_of(clock_ms() - progress->started_ms);
    char line[160], size[16], rate[16];
    int length =
        snprintf(line, sizeof line, "%3" PRId64 "%%  %" PRId64 " of %" PRId64 " rows, %s, %s/s",
                 100 * rows / MAX(progress->total_rows, 1), rows, progress->total_rows,
                 describe_size((double)bytes, size), describe_size((double)bytes / seconds, rate));
    if (rows > 0) {
        int64_t left = (int64_t)(seconds * (double)(progress->total_rows - rows) / (double)rows);
        snprintf(line + length, sizeof line - (size_t)length, ", %" PRId64 ":%02" PRId64 " left",
                 left / 60, left % 60);
    }
    progress->shown = true;
    fprintf(stderr, ERASE_LINE "%.*s", line_width(), line);
    progress->next_ms = clock_ms() + INTERVAL_MS;
}

void progress_clear(struct progress *progress)
{
    if (progress->shown)
        fputs(ERASE_LINE, stderr);
    progress->shown = false;
}
