#include <errno.h>
#include <stdlib.h>

#include "tests/faults/heap.h"

bool (*_Atomic heap_fails)(void);
static _Atomic size_t in_use;

size_t heap_blocks_in_use(void)
{
    return in_use;
}

static bool fails(void)
{
    bool (*hook)(void) = heap_fails;
    if (!hook || !hook())
        return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block)
{
    in_use += block != NULL;
    return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker's names
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
char *__real_strdup(const char *text);
void __real_free(void *block);

void *__wrap_malloc(size_t size)
{
    return fails() ? NULL : counted(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
    return fails() ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *block, size_t size)
{
    if (fails())
        return NULL;
    return block ? __real_realloc(block, size) : counted(__real_malloc(size));
}

char *__wrap_strdup(const char *text)
{
    return fails() ? NULL : counted(__real_strdup(text));
}

void __wrap_free(void *block)
{
    in_use -= block != NULL;
    __real_free(block);
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
