#include "server/journal/file_name.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const suffixes[FILE_KINDS] = {
    [FILE_ROWS] = "rows",     [FILE_DATASET] = "dataset", [FILE_LABEL] = "label",
    [FILE_LAUNCH] = "launch", [FILE_SESSION] = "session",
};

const char *journal_name(struct file_id id, char out[static FILE_NAME_BYTES])
{
    snprintf(out, FILE_NAME_BYTES, "%012" PRIu64 ".%s", id.number, suffixes[id.kind]);
    return out;
}

bool journal_parse_name(const char *name, struct file_id *id)
{
    char canonical[FILE_NAME_BYTES];
    id->number = strtoull(name, NULL, 10);
    for (id->kind = 0; id->kind < FILE_KINDS; id->kind++)
        if (strcmp(name, journal_name(*id, canonical)) == 0)
            return true;
    return false;
}
