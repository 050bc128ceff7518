/* Stands in for a slow disk, by LD_PRELOAD. No file's data is synced while the file that SYNC_GATE
 * names exists. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { CHECK_MICROSECONDS = 1000 };

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
__attribute__((visibility("default"))) int fdatasync(int file)
{
    const char *gate = getenv("SYNC_GATE");
    while (gate && access(gate, F_OK) == 0)
        usleep(CHECK_MICROSECONDS);
    return (int)syscall(SYS_fdatasync, file);
}
