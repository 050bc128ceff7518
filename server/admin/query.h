/* The parameters of a request to the API. */
#ifndef SERVER_ADMIN_QUERY_H
#define SERVER_ADMIN_QUERY_H

#include "server/dataset/progress.h"

enum parameter {
    TAKES_JOB = 1 << 0,
    TAKES_NAME = 1 << 1,
    TAKES_PASS = 1 << 2, /* step and generation */
    TAKES_STATE = 1 << 3,
    TAKES_PAGE = 1 << 4,
    TAKES_POINTS = 1 << 5,
};

struct query {
    char job[MAX_JOB_NAME_BYTES + 1]; /* "" for any */
    char name[MAX_NAME_BYTES + 1];    /* "" for any */
    int64_t step;                     /* -1 for any */
    int64_t generation;               /* 0 for any */
    enum phase phase;                 /* PHASES for any */
    int64_t offset;
    int64_t limit;
    int64_t points;
};

/* Parses a URL's query string, the `text` after the "?", into `out`, with defaults for what it
 * leaves out. `taken` is a mask of TAKES_* bits that says which parameters are accepted. Any other
 * is an error, so that a mistyped filter does not pass for no filter. */
int query_parse(const char *text, unsigned taken, struct query *out, struct muster_error *error);

#endif
