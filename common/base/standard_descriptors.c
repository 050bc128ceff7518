#include "common/base/standard_descriptors.h"

#include <fcntl.h>
#include <unistd.h>

void standard_descriptors_reserve(void)
{
    for (int number = STDIN_FILENO; number <= STDERR_FILENO; number++) {
        if (fcntl(number, F_GETFD) >= 0)
            continue;
        /* Not dup2, which would replace a file that another thread has just opened. */
        int null = open("/dev/null", (number == STDERR_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
        if (null > STDERR_FILENO)
            close(null);
    }
}
