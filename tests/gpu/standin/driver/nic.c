/* Registers a device range's backing under the device's address. Requests that carry a device
 * pointer then work on any RDMA device, though the CPU cannot read what they point to. */
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>

#include "tests/gpu/standin/driver/internal.h"

#undef ibv_reg_mr

static void *libibverbs_function(const char *name)
{
    return dlsym(dlopen("libibverbs.so.1", RTLD_NOW), name);
}

/* Registers host memory with the real device, which then knows that memory as `address`. */
static struct ibv_mr *register_at(struct ibv_pd *domain, void *bytes, size_t size, uint64_t address,
                                  unsigned access)
{
    __typeof__(ibv_reg_mr_iova2) *function;
    *(void **)&function = libibverbs_function("ibv_reg_mr_iova2");
    return function(domain, bytes, size, address, access);
}

/* Registers the backing of GPU memory, rightly or wrongly as `support` says. */
static struct ibv_mr *register_device(enum nic_support support, struct ibv_pd *domain,
                                      uint64_t address, size_t size, unsigned access)
{
    if (standin.bar1_size && size > standin.bar1_size) {
        errno = ENOMEM;
        return NULL;
    }
    standin.registrations++;
    void *bytes = standin_backing(address, size);
    if (support == NIC_CORRUPTS)
        bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return register_at(domain, bytes, size, support == NIC_FAULTS ? address + size : address,
                       access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    if (standin.dmabuf == NIC_REFUSES) {
        __typeof__(ibv_reg_dmabuf_mr) *function;
        *(void **)&function = libibverbs_function("ibv_reg_dmabuf_mr");
        return function(pd, offset, length, iova, fd, access);
    }
    if (offset != 0 || !memory_is_export(fd, iova, length)) {
        errno = EINVAL;
        return NULL;
    }
    return register_device(standin.dmabuf, pd, iova, length, (unsigned)access);
}

/* verbs.h calls one or the other, by whether the compiler can see the flags. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    if (standin.peermem == NIC_REFUSES || !standin_backing((uintptr_t)addr, length))
        return register_at(pd, addr, length, iova, access);
    return register_device(standin.peermem, pd, iova, length, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}
