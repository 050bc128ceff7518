/* Tells apart the programs that a rank's script runs at once, as in `eval a & eval b & wait`.
 *
 * The ranks of one program may differ too, as by `--shard $RANK`. So a process is described by
 * facts, such as its arguments, and by those in which it differs from its siblings: the other
 * processes of its own rank, but for its ancestors and descendants. */
#ifndef COMMON_BASE_PROGRAM_H
#define COMMON_BASE_PROGRAM_H

#include "common/base/buffer.h"
#include "common/base/limits.h"

/* Each word is a 30-bit hash, above one of these. A description has the differences from each
 * sibling, and then the facts. These numbers are in the journal. */
enum program_word {
    PROGRAM_FACT,        /* of the process */
    PROGRAM_OWN_FACT,    /* of the process, and not of the sibling */
    PROGRAM_THEIR_FACT,  /* of the sibling, and not of the process */
    PROGRAM_SIBLING_END, /* ends the differences from one sibling */
    PROGRAM_WORD_KINDS
};

/* A description, which does not own its words. One with none says nothing. */
struct program {
    const uint32_t *words;
    size_t count;
};

/* Describes the program that this process runs as that rank, or its parent does if Python's
 * multiprocessing has started it. The result points into `words`. It says nothing if /proc does not
 * show the process. */
struct program program_describe(int32_t rank, int32_t world_size,
                                uint32_t words[static MAX_PROGRAM_WORDS]);

/* Whether two processes, of any ranks, must not be taken for one program. That is so if one has a
 * fact that marks a sibling of the other, or has none of those that set the other apart from it. */
bool programs_differ(struct program a, struct program b);

/* Whether the process had a sibling that could be taken for it. */
bool program_has_look_alike(struct program program);

#endif
