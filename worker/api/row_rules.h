/* A dataset's key and mask, and what they require of each of one rank's pushes. */
#ifndef WORKER_API_ROW_RULES_H
#define WORKER_API_ROW_RULES_H

#include "common/columns/schema.h"

/* Whether a rank's rows have a key. With the default key, its first rows decide. */
enum key_use { KEY_UNDECIDED, KEY_USED, KEY_UNUSED };

struct row_rules {
    struct key_spec key;
    char mask[MAX_NAME_BYTES + 1]; /* "" for none */
    bool is_mask_given;            /* even as none */
    enum key_use key_use;
};

/* Checks a push against the dataset's key and mask columns. Fails if a row that the mask does not
 * drop has a missing or overlong key; if the push has the default key column, "id", and earlier
 * pushes did not; or if it has a bool column named "keep" and no mask was given at the open. Sets
 * `*key_use` to whether this rank's rows have a key, for the caller to store in `rules` once the
 * push is accepted. Types are left for the schema to check. */
int row_rules_check(const struct row_rules *rules, int64_t rows, const struct column *columns,
                    size_t count, enum key_use *key_use, struct muster_error *error);

#endif
