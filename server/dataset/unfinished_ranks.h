/* Which ranks a dataset lacks, and why. Everything here needs the job's lock, and a dataset whose
 * rows have not been dropped. */
#ifndef SERVER_DATASET_UNFINISHED_RANKS_H
#define SERVER_DATASET_UNFINISHED_RANKS_H

#include "server/dataset/dataset.h"

/* The time by which this rank must open the dataset: NEVER while the rank has a session, and
 * INT64_MIN if it no longer can. */
int64_t rank_join_deadline(const struct dataset *dataset, uint32_t rank);

/* Returns how many ranks have missed their deadline to open the dataset, or 0 if it has all the
 * ranks that it needs. Sets `next_deadline`, unless that is NULL, to the earliest deadline that is
 * still to come, or NEVER. */
uint32_t count_overdue_ranks(const struct dataset *dataset, int64_t now, int64_t *next_deadline);

/* Why a rank has not opened the dataset, as words to follow "rank N ". */
const char *rank_describe_absence(const struct dataset *dataset, uint32_t rank);

struct unfinished_ranks {
    struct buffer missing; /* int64_t: those that will not finish */
    struct buffer pending; /* int64_t: those that may yet */
    struct buffer text;    /* says so for a person; empty if all have finished */
};

/* Fills a zeroed struct with the ranks that have not finished the dataset, and text that says why.
 * Returns false if there is no memory. */
bool unfinished_ranks_list(struct unfinished_ranks *unfinished, const struct dataset *dataset);
void unfinished_ranks_free(struct unfinished_ranks *unfinished);

#endif
