/* Slows UCX down around each descriptor that it closes, by LD_PRELOAD. That leaves time for an
 * event to be queued for the descriptor, and then for another thread to get its number. */
#include <dlfcn.h>
#include <stdbool.h>
#include <unistd.h>

enum { BEFORE_US = 1000, AFTER_US = 10000 };

static _Thread_local int last_removed_fd = -1;

int ucs_async_remove_handler(int fd, int waits);
void ucs_close_fd(int *fd);

/* RTLD_NEXT would not find it, since Muster loads UCX with RTLD_LOCAL. */
static void *ucx_function(const char *name)
{
    return dlsym(dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD), name);
}

int ucs_async_remove_handler(int fd, int waits)
{
    int (*real)(int, int);
    *(void **)&real = ucx_function("ucs_async_remove_handler");
    usleep(BEFORE_US);
    last_removed_fd = fd;
    return real(fd, waits);
}

void ucs_close_fd(int *fd)
{
    void (*real)(int *);
    *(void **)&real = ucx_function("ucs_close_fd");
    bool had_handler = *fd == last_removed_fd;
    last_removed_fd = -1;
    real(fd);
    if (had_handler)
        usleep(AFTER_US);
}
