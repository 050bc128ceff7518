/* What a metric is. To add one, write a file in this directory that defines a metric_kind, and
 * name it in registry.c. */
#ifndef SERVER_METRICS_METRIC_H
#define SERVER_METRICS_METRIC_H

#include "server/assembly/gather.h"

enum {
    MAX_PARAMETERS = 4
};

struct scoring;

struct metric_kind {
    const char *name;
    const char *parameters[MAX_PARAMETERS]; /* its columns: predictions first, then the truth */
    /* Gives scoring_set_value or scoring_set_undefined, or fails. The table has at least one row.
     * The same rows must give the same bits, however the pool shares out the work. */
    int (*compute)(struct scoring *scoring, struct muster_error *error);
};

/* Ends in NULL. */
extern const struct metric_kind *const metric_registry[];

/* A parsed and checked expression. */
struct metric_call {
    const struct metric_kind *kind;
    char name[MAX_NAME_BYTES + 1];
    char expression[MAX_EXPRESSION_BYTES + 1];
    char columns[MAX_PARAMETERS][MAX_NAME_BYTES + 1];
};

/* `spec` has passed open_request_check. */
int metric_parse(const struct muster_metric_spec *spec, struct metric_call *out,
                 struct muster_error *error);

/* Whether two calls compute the same thing, however each was spelt. */
bool metric_calls_agree(const struct metric_call *a, const struct metric_call *b);

/* One metric at work on one table. */
struct scoring {
    const struct metric_call *call;
    const struct table *table;
    struct pool *pool;
    size_t fields[MAX_PARAMETERS]; /* of the table, for each parameter */

    struct muster_metric outcome; /* points into this struct */
    struct muster_value value;
    struct muster_error note;
};

/* Computes a metric. A failure becomes the outcome's status and note. */
void scoring_run(struct scoring *scoring, const struct metric_call *call, const struct table *table,
                 struct pool *pool);

void scoring_set_value(struct scoring *scoring, double value);
void scoring_set_undefined(struct scoring *scoring, const char *reason);

static inline const struct muster_field *scoring_field(const struct scoring *scoring,
                                                       size_t parameter)
{
    return &scoring->table->fields[scoring->fields[parameter]];
}

/* Fails unless the parameter's column holds one number a row. */
int scoring_need_scalars(const struct scoring *scoring, size_t parameter,
                         struct muster_error *error);

/* Fails with `column "NAME" PROBLEM in the row with id=3`. */
int scoring_fail_at(const struct scoring *scoring, size_t parameter, int64_t row,
                    const char *problem, struct muster_error *error);

/* The rows are worked on in blocks, whose bounds depend on the table alone. */
struct block {
    const struct scoring *scoring;
    size_t index;
    int64_t first_row;
    size_t rows;
    struct gathered gathered[MAX_PARAMETERS];
    struct buffer numbers[MAX_PARAMETERS];
};

typedef int block_body(struct block *block, void *context, struct muster_error *error);

size_t scoring_block_count(const struct scoring *scoring);

/* Runs `body` on every block, in parallel. The failure reported is that of the first block. */
int scoring_for_blocks(const struct scoring *scoring, block_body *body, void *context,
                       struct muster_error *error);

/* These read a parameter's elements, which last until it is read again. Each fails, naming the
 * row, on a missing value; the last two, which are for numbers, also on a NaN. */
int block_column(struct block *block, size_t parameter, const struct column **out,
                 struct muster_error *error);
int block_doubles(struct block *block, size_t parameter, const double **out,
                  struct muster_error *error);
int block_keys(struct block *block, size_t parameter, const uint64_t **out,
               struct muster_error *error);

#endif
