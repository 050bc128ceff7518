/* Lets a transport's module call a library that it is not linked with. A manylinux wheel may link
 * only what it bundles and what every system has, and the verbs and UCX libraries must be the
 * host's. So each function that the module calls is defined in it, as a jump through a pointer. */
#ifndef DEPLOY_WHEEL_HOST_LIBRARY_H
#define DEPLOY_WHEEL_HOST_LIBRARY_H

#include <stddef.h>

/* Why the module cannot be used, or "". The code that loads it reads this. */
extern __attribute__((visibility("default"))) char muster_load_failure[512];

struct import {
    const char *name;
    void **address; /* if it already holds a function, that is used when the library has none */
};

/* Defines the function `name` for this module alone, whatever its arguments. */
#define DEFINE_IMPORT(name)                                                                        \
    __attribute__((used)) static void *address_of_##name;                                          \
    __asm__(".pushsection .text; .globl " #name "; .hidden " #name "; " #name                      \
            ": jmp *address_of_" #name "(%rip); .popsection");

#define LIST_IMPORT(name) {#name, &address_of_##name},

/* Opens the library whose file has that name, and finds the imports in it and in those that it
 * links. A failure is left in `muster_load_failure`. Each function is taken in its default symbol
 * version, which is the one that the library's own headers describe. */
void host_library_open(const char *name, const struct import *imports, size_t count);

#endif
