/* Memory that the verbs and ucx transports register with a NIC. */
#ifndef COMMON_TRANSPORT_NIC_MEMORY_H
#define COMMON_TRANSPORT_NIC_MEMORY_H

#include <stddef.h>
#include <sys/mman.h>

/* Maps zeroed memory that a forked child does not inherit, so that copy-on-write cannot move pages
 * that are registered with a NIC. Returns NULL if there is no memory. Free it with munmap. */
static inline void *map_for_nic(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

#endif
