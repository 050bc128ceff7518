/* XXH3, inlined, so that the program needs no library for it at run time. */
#ifndef SERVER_BASE_XXH3_H
#define SERVER_BASE_XXH3_H

#ifndef __clang_analyzer__
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>

#endif
