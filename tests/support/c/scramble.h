#ifndef TESTS_SUPPORT_C_SCRAMBLE_H
#define TESTS_SUPPORT_C_SCRAMBLE_H

#include <stdint.h>

/* Hashes a number. That gives repeatable pseudo-random numbers, for test data and the simulator. */
static inline uint64_t scramble(uint64_t value)
{
    for (int round = 0; round < 3; round++)
        value = (value ^ value >> 29) * 0xD6E8FEB86659FD93U + 1;
    return value ^ value >> 32;
}

#endif
