/* Makes UCX on loopback behave as it does on AWS EFA, where no lane wakes its descriptor.
 *
 * MOCK_UCX_MINOR is the release of UCX 1 that it claims to be. If MOCK_POLLS names a file of 8
 * bytes, each poll adds one to the number in it. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma GCC visibility push(default)
void ucp_get_version(unsigned *major, unsigned *minor, unsigned *release);
int ucp_config_modify(void *config, const char *name, const char *value);
int ucp_worker_get_efd(void *worker, int *fd);
unsigned ucp_worker_progress(void *worker);
#pragma GCC visibility pop

static void *real(const char *name)
{
    return dlsym(dlopen("libucp.so.0", RTLD_NOW | RTLD_NOLOAD), name);
}

void ucp_get_version(unsigned *major, unsigned *minor, unsigned *release)
{
    const char *claimed = getenv("MOCK_UCX_MINOR");
    *major = 1;
    *minor = claimed ? (unsigned)strtoul(claimed, NULL, 10) : 19;
    *release = 0;
}

int ucp_config_modify(void *config, const char *name, const char *value)
{
    int (*modify)(void *, const char *, const char *);
    *(void **)&modify = real("ucp_config_modify");
    return modify(config, name, strcmp(value, "rdmap16s27:1") == 0 ? "lo" : value);
}

int ucp_worker_get_efd(void *worker, int *fd)
{
    (void)worker;
    *fd = eventfd(0, EFD_CLOEXEC);
    return 0;
}

/* The counter in the file that MOCK_POLLS names, or else one that nobody reads. */
static _Atomic uint64_t *map_polls(void)
{
    static _Atomic uint64_t unread;
    const char *path = getenv("MOCK_POLLS");
    if (!path)
        return &unread;
    int file = open(path, O_RDWR | O_CLOEXEC);
    void *shared = mmap(NULL, sizeof unread, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED || close(file) != 0)
        abort();
    return shared;
}

unsigned ucp_worker_progress(void *worker)
{
    static _Thread_local unsigned (*progress)(void *);
    static _Thread_local _Atomic uint64_t *polls;
    if (!progress) {
        *(void **)&progress = real("ucp_worker_progress");
        polls = map_polls();
    }
    ++*polls;
    return progress(worker);
}
