/* Excludes each row whose key an earlier row has, and describes the conflicts: those duplicates
 * whose values differ from the winner's. */
#ifndef COMMON_TABLE_DUPLICATES_H
#define COMMON_TABLE_DUPLICATES_H

#include <pthread.h>

#include "common/table/table.h"

enum { SAMPLED_CONFLICTS = 3 };

struct conflict {
    struct row_ref winner;
    struct row_ref copy;
};

/* Start from the table and an initialised lock. */
struct duplicates {
    struct table *table;
    pthread_mutex_t lock;
    struct conflict samples[SAMPLED_CONFLICTS]; /* the copies that come first in precedence */
    _Atomic bool differs[MAX_COLUMNS];
};

/* Excludes `copy` as a duplicate of `winner`, and records a conflict if their values differ. Any
 * thread may call it, in any order. */
void duplicates_add(struct duplicates *duplicates, struct row_ref winner, struct row_ref copy);

/* Sets the table's count of duplicates and its descriptions of the conflicts, and recounts its
 * tiles without the duplicates. */
void duplicates_finish(struct duplicates *duplicates);

#endif
