/* Strikes out the copies that lost, and describes those that differ from the winner. */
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

/* Any thread may add, and in any order. */
void duplicates_add(struct duplicates *duplicates, struct row_ref winner, struct row_ref copy);

/* Fills in the table's counts and descriptions. */
void duplicates_finish(struct duplicates *duplicates);

#endif
