/* The names of a journal's files. */
#ifndef SERVER_JOURNAL_FILE_NAME_H
#define SERVER_JOURNAL_FILE_NAME_H

#include <stdbool.h>
#include <stdint.h>

enum file_kind { FILE_ROWS, FILE_DATASET, FILE_LABEL, FILE_LAUNCH, FILE_SESSION, FILE_KINDS };

struct file_id {
    uint64_t number; /* from 1 */
    enum file_kind kind;
};

enum { FILE_NAME_BYTES = 32 };

/* Writes the file's name to `out`, and returns that. */
const char *journal_name(struct file_id id, char out[static FILE_NAME_BYTES]);

/* Gives the number and kind of a journal file from its name. Returns false unless the name is
 * exactly one that journal_name gives. */
bool journal_parse_name(const char *name, struct file_id *id);

#endif
