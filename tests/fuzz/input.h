/* A fuzzer's input, as a run of pieces: two bytes that say what each is, two of its size, and then
 * its bytes. Lengths and checksums that would stop a fuzzer at the door are added for it. */
#ifndef TESTS_FUZZ_INPUT_H
#define TESTS_FUZZ_INPUT_H

#include "tests/support/c/rig.h"

struct piece {
    uint8_t kind;
    uint8_t detail;
    const uint8_t *bytes;
    size_t size;
};

static inline bool piece_next(const uint8_t **input, size_t *left, struct piece *out)
{
    const uint8_t *at = *input;
    if (*left < 4)
        return false;
    *out = (struct piece){at[0], at[1], at + 4, MIN(at[2] | (size_t)at[3] << 8, *left - 4)};
    *input += 4 + out->size;
    *left -= 4 + out->size;
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size);

#endif
