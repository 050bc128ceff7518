#include "worker/api/open_counts.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"

struct name_count {
    struct name_count *next;
    uint32_t alone, shared; /* the opens for one rank, and those for several */
    char name[MAX_NAME_BYTES + 1];
};

/* Returns the record of how often the worker has opened that dataset name, or NULL if it never
 * has. */
static struct name_count *find_count(const struct open_counts *counts, const char *name)
{
    struct name_count *count = counts->names;
    while (count && strcmp(count->name, name) != 0)
        count = count->next;
    return count;
}

/* The sequence number, from 0, of the worker's next open of a dataset name, for a dataset of
 * `ranks` ranks. Earlier opens for a single rank count only if `ranks` is 1. */
static uint32_t next_nth(const struct name_count *count, uint32_t ranks)
{
    return count->shared + (ranks == 1 ? count->alone : 0);
}

int open_counts_add(struct open_counts *counts, struct open_request *open,
                    struct muster_error *error)
{
    struct name_count *count = find_count(counts, open->name);
    if (!count) {
        count = calloc(1, sizeof *count);
        if (!count)
            return FAIL_MEMORY(error);
        snprintf(count->name, sizeof count->name, "%s", open->name);
        SINGLY_PREPEND(counts->names, count);
    }
    open->opener = counts->opener;
    open->nth = next_nth(count, open->ranks);
    ++*(open->ranks == 1 ? &count->alone : &count->shared);
    return 0;
}

void open_counts_take_back(struct open_counts *counts, const struct open_request *open)
{
    struct name_count *count = find_count(counts, open->name);
    if (next_nth(count, open->ranks) == open->nth + 1)
        --*(open->ranks == 1 ? &count->alone : &count->shared);
}

void open_counts_free(struct open_counts *counts)
{
    while (counts->names) {
        struct name_count *count = counts->names;
        counts->names = count->next;
        free(count);
    }
}
