#include "server/launch/open_counts.h"

#include <stdlib.h>

/* One rank's opens of one name. */
struct open_count {
    struct hash_link in_table;
    struct hash_digest key;
    int64_t opens;
    struct nonce last_opener;
    int64_t opens_by_others; /* those of `opens` that `last_opener` has not counted itself */
};

/* Whether this open of a dataset is numbered by the worker's own count of its opens, and not by the
 * aggregator's count over all of the rank's processes. That is so if the dataset is for one rank,
 * which has no other to keep in step with, or if the user named the launch, so that each new
 * process of a rank starts afresh. */
static bool is_counted_by_worker(const struct launch *launch, const struct open_request *request)
{
    return request->ranks == 1 || launch->kind == LAUNCH_NAMED;
}

/* The key of one rank's count of the opens of one name. */
static struct hash_digest digest_rank_and_name(uint32_t rank, const char *name)
{
    return hash_digest(name, strlen(name), rank);
}

/* Returns the launch's count of one rank's opens of one dataset name, by the hash of those two, or
 * NULL. */
static struct open_count *find_count(const struct launch *launch, struct hash_digest key)
{
    return hash_table_find(&launch->open_counts, &key, sizeof key);
}

/* Returns the launch's count of one rank's opens of one dataset name, by the hash of those two,
 * adding it as zero if there is none. Returns NULL if there is no memory. */
static struct open_count *find_or_add_count(struct launch *launch, struct hash_digest key)
{
    struct open_count *count = find_count(launch, key);
    if (count)
        return count;
    count = malloc(sizeof *count);
    if (!count)
        return NULL;
    *count = (struct open_count){.key = key};
    hash_table_add(&launch->open_counts, &count->in_table, count, &count->key, sizeof count->key);
    return count;
}

int launch_number_open(struct launch *launch, uint32_t rank, const struct open_request *request,
                       int64_t *ordinal, struct muster_error *error)
{
    *ordinal = request->nth;
    if (is_counted_by_worker(launch, request))
        return 0;
    const struct open_count *count =
        find_or_add_count(launch, digest_rank_and_name(rank, request->name));
    if (!count)
        return FAIL_MEMORY(error);
    /* A worker's count is the higher if the aggregator has lost its own in a restart. */
    *ordinal = nonce_equal(&count->last_opener, &request->opener)
                   ? request->nth + count->opens_by_others
                   : MAX(count->opens, request->nth);
    return 0;
}

void launch_count_open(struct launch *launch, const struct join_record *join)
{
    const struct open_request *request = &join->request;
    if (is_counted_by_worker(launch, request))
        return;
    launch->slots[join->rank].has_opened |= request->ranks == launch->world_size;
    struct open_count *count = find_count(launch, digest_rank_and_name(join->rank, request->name));
    /* A recovery meets the opens in the order of their datasets. */
    if (join->ordinal < count->opens)
        return;
    count->opens = join->ordinal + 1;
    count->last_opener = request->opener;
    count->opens_by_others = join->ordinal - request->nth;
}

void launch_free_open_counts(struct launch *launch)
{
    for (struct open_count *count; (count = hash_table_oldest(&launch->open_counts));) {
        hash_table_remove(&launch->open_counts, &count->in_table);
        free(count);
    }
}
