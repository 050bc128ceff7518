/* What `muster ls`, `stats` and `top` share. They print the API's documents, which they ask for on
 * the aggregator's own port. */
#ifndef WORKER_CLI_STATUS_STATUS_H
#define WORKER_CLI_STATUS_STATUS_H

#include <jansson.h>

#include "common/base/buffer.h"
#include "worker/cli/login.h"

/* ask.c */

struct watch {
    /* From flags. */
    struct login login;
    const char *json;

    struct credentials credentials;
    struct sockets sockets;
    uint32_t route; /* the address that answered last */
};

enum { WATCH_FLAGS = LOGIN_FLAGS + 1 };
void watch_describe_flags(struct watch *watch, struct flag out[static WATCH_FLAGS]);

int watch_start(struct watch *watch, struct muster_error *error);

/* Appends "&name=value", encoded. It does nothing if `value` is NULL. */
void parameter_add(struct buffer *parameters, const char *name, const char *value);

/* Sets the member "totals" of `document`. */
int watch_fetch_totals(struct watch *watch, json_t *document, struct muster_error *error);

/* Sets the member that has the route's name to the items of all its pages, and copies the first
 * page's other members but those about paging. */
int watch_fetch_list(struct watch *watch, const char *route, const char *parameters,
                     json_t *document, struct muster_error *error);

/* Prints the document on one line if --json was given, and else the text. */
int watch_print(const struct watch *watch, const json_t *document, struct buffer *text,
                struct muster_error *error);

/* grid.c */

/* Appends one value of an item, for a person. */
typedef void cell_format(struct buffer *out, const json_t *item, const char *key);

cell_format show_text, show_count, show_size, show_duration;

struct grid_column {
    const char *heading;
    const char *key;
    cell_format *format;
    bool on_right;
};

/* Appends a heading and up to `most` items, lined up, and says how many more there are. */
void grid_print(struct buffer *out, const struct grid_column *columns, size_t count,
                const json_t *items, size_t most);

/* How many bytes of a line fit in that many of a terminal's columns. */
size_t grid_fit(const char *line, size_t size, size_t width);

/* views.c: each takes what the route of its name gives. */
void view_totals(struct buffer *out, const json_t *totals);
void view_jobs(struct buffer *out, const json_t *jobs);
void view_workers(struct buffer *out, const json_t *workers, size_t most);
void view_datasets(struct buffer *out, const json_t *datasets, size_t most);
void view_ranks(struct buffer *out, const json_t *ranks);

/* Appends a line for each dataset or rank that has a problem. */
void view_problems(struct buffer *out, const json_t *items);

/* Appends why workers took the paths that they did, once for each of the first few reasons. */
void view_notes(struct buffer *out, const json_t *workers);

static inline const char *text_at(const json_t *item, const char *key)
{
    const char *text = json_string_value(json_object_get(item, key));
    return text ? text : "";
}

static inline double number_at(const json_t *item, const char *key)
{
    return json_number_value(json_object_get(item, key));
}

#endif
