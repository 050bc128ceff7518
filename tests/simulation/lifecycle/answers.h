/* Judges the answer to a request that reads a dataset, given a view of the model. */
#ifndef TESTS_SIMULATION_LIFECYCLE_ANSWERS_H
#define TESTS_SIMULATION_LIFECYCLE_ANSWERS_H

#include "tests/simulation/lifecycle/view.h"

/* The metric that every rank gives at its open, the one that EVAL asks for, and the promised. */
#define OPEN_METRIC ((struct muster_metric_spec){"ids", "sum(id)"})
#define EVAL_METRIC ((struct muster_metric_spec){"rows", "count(id)"})
#define PROMISED_METRIC "mine"

/* A WAIT, RESUMED, EVAL or READ. */
struct query {
    uint32_t type;
    bool build_may_be_due; /* set when it is sent: a closed dataset need not have its result yet */
    /* Of a WAIT. */
    bool partial;
    bool unpublished;
    int64_t timeout_ms;
    /* Of a READ. */
    size_t first_row;

    struct model_worker *worker;
    struct model_handle *source;

    /* Set when it is sent. */
    struct request *request;
    struct model_handle *result; /* reserved for the handle that it makes; NULL for a READ */
    int64_t deadline;
    uint64_t starved_before; /* tasks_starved_count() */
    struct buffer views;     /* struct view: those that the answer may be of */
};

/* Whether the query is a WAIT that may be unanswered in this view, though the pool is idle. */
bool query_may_block(const struct query *query, const struct view *view);

/* Whether the answer that the query has got is right for this view. */
bool answer_fits(const struct query *query, const struct view *view);

#endif
