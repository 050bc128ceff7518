/* Stands in for a slow file system, by LD_PRELOAD. Removing a file of rows takes for as long as
 * someone has the FIFO that REMOVAL_GATE names open for writing, and cannot begin until someone
 * has. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's names are reserved */
__attribute__((visibility("default"))) int unlinkat(int directory, const char *name, int flags)
{
    const char *gate_path = getenv("REMOVAL_GATE");
    int gate = gate_path && strstr(name, ".rows") ? open(gate_path, O_RDONLY | O_CLOEXEC) : -1;
    if (gate >= 0) {
        for (char byte; read(gate, &byte, 1) > 0;)
            continue;
        close(gate);
    }
    return (int)syscall(SYS_unlinkat, directory, name, flags);
}
