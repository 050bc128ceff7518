/* What `muster ls`, `stats` and `top` share. They print the JSON documents of the admin API, which
 * they request on the aggregator's own port. */
#ifndef WORKER_CLI_STATUS_STATUS_H
#define WORKER_CLI_STATUS_STATUS_H

#include <jansson.h>

#include "common/base/buffer.h"
#include "worker/cli/login.h"

/* api_client.c */

struct api_client {
    /* From flags. */
    struct login login;
    const char *json;

    struct credentials credentials;
    struct sockets sockets;
    struct token token;
    uint32_t route; /* the address that answered last */
};

enum { API_CLIENT_FLAGS = LOGIN_FLAGS + 1 };

/* Fills in the definitions of the login flags and --json, which store into `client`. */
void api_client_describe_flags(struct api_client *client, struct flag out[static API_CLIENT_FLAGS]);

/* Finds the aggregator's addresses and a token. It does not connect yet. */
int api_client_init(struct api_client *client, struct muster_error *error);

/* Appends "&name=value" to a query string, percent-encoded. It does nothing if `value` is NULL. */
void query_add_parameter(struct buffer *parameters, const char *name, const char *value);

/* Requests the aggregator's totals, and stores them as the member "totals" of `document`. */
int api_client_fetch_totals(struct api_client *client, json_t *document,
                            struct muster_error *error);

/* Requests every page of the API's list `route`, such as "jobs", and stores the items in the member
 * of `document` that has that name. The first page's other members are copied too, except those
 * about paging. The list is filtered by `parameters`, as in "&state=open", and by --job. */
int api_client_fetch_list(struct api_client *client, const char *route, const char *parameters,
                          json_t *document, struct muster_error *error);

/* Prints a command's output: `document` as one line of JSON if --json was given, and else
 * `text`. */
int api_client_print(const struct api_client *client, const json_t *document, struct buffer *text,
                     struct muster_error *error);

/* grid.c */

/* Appends the member `key` of a JSON object as text for a person: a string, a whole number, a size
 * such as "1.5 GiB", or a duration such as "3 min". */
typedef void cell_formatter(struct buffer *out, const json_t *item, const char *key);

cell_formatter show_text, show_count, show_size, show_duration;

struct grid_column {
    const char *heading;
    const char *key;
    cell_formatter *format;
    bool right_aligned;
    const char *only_with; /* if set, it is left out unless an item has this number, and not 0 */
};

/* Appends a table with a line of headings and a line for each of up to `most` items, and says how
 * many more there are. */
void grid_print(struct buffer *out, const struct grid_column *columns, size_t count,
                const json_t *items, size_t most);

/* How many bytes of a line fit in that many of a terminal's columns. */
size_t bytes_within_width(const char *line, size_t size, size_t width);

/* Appends the aggregator's totals of rows, datasets, workers and memory, as text for a person. */
void format_totals(struct buffer *out, const json_t *totals);

/* Appends a blank line and a text table of the aggregator's RDMA ports, with at most `most` of
 * them, if its totals list any. */
void format_nics_table(struct buffer *out, const json_t *totals, size_t most);

/* Appends a text table of the API's list of jobs. */
void format_jobs_table(struct buffer *out, const json_t *jobs);

/* Appends a text table of the API's list of workers, with at most `most` of them. */
void format_workers_table(struct buffer *out, const json_t *workers, size_t most);

/* Appends a text table of the API's list of datasets, with at most `most` of them. */
void format_datasets_table(struct buffer *out, const json_t *datasets, size_t most);

/* Appends a text table of the API's list of one dataset's ranks. */
void format_ranks_table(struct buffer *out, const json_t *ranks);

/* Appends a line with the "problem" message of each item that has one. `items` is the API's list of
 * datasets, or of ranks. */
void format_problems(struct buffer *out, const json_t *items);

/* Appends why workers fell back to a slower transport or GPU path, once for each of the first few
 * reasons. */
void format_fallback_reasons(struct buffer *out, const json_t *workers);

/* The string member `key` of a JSON object, or "" if there is none. */
static inline const char *member_text(const json_t *item, const char *key)
{
    const char *text = json_string_value(json_object_get(item, key));
    return text ? text : "";
}

/* The numeric member `key` of a JSON object, or 0 if there is none. */
static inline double member_number(const json_t *item, const char *key)
{
    return json_number_value(json_object_get(item, key));
}

#endif
