/* A command's output for --json. */
#ifndef WORKER_CLI_PRINT_JSON_H
#define WORKER_CLI_PRINT_JSON_H

#include <jansson.h>
#include <stdbool.h>

/* Prints a document on one line of standard output, as json_dumps makes it with these flags, but
 * with \uXXXX for every character that a terminal would act on. Returns whether it could. */
bool print_json(const json_t *document, size_t flags);

#endif
