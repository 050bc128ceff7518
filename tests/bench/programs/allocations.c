#include "tests/bench/programs/allocations.h"

#include <errno.h>
#include <stddef.h>

void *glibc_malloc(size_t size) __asm__("__libc_malloc");
void *glibc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *glibc_realloc(void *memory, size_t size) __asm__("__libc_realloc");
void *glibc_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

static _Thread_local int64_t made;

int64_t allocations_made(void)
{
    return made;
}

#pragma GCC visibility push(default)

void *malloc(size_t size)
{
    made++;
    return glibc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    made++;
    return glibc_calloc(count, size);
}

void *realloc(void *memory, size_t size)
{
    made++;
    return glibc_realloc(memory, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    made++;
    return glibc_memalign(alignment, size);
}

int posix_memalign(void **out, size_t alignment, size_t size)
{
    void *memory = aligned_alloc(alignment, size);
    if (memory)
        *out = memory;
    return memory ? 0 : ENOMEM;
}

#pragma GCC visibility pop
