#include "common/transport/nic_filter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"

/* Adds the entry NAME[:PORT], unless the name is empty. What follows a second colon is a rail and a
 * plane, which only NCCL uses. Returns whether the entry is well formed. */
static bool add_entry(struct nic_filter *filter, const char *text)
{
    text += strspn(text, BLANKS);
    size_t length = strcspn(text, ":" BLANKS);
    const char *rest = text + length + strspn(text + length, BLANKS);
    if (length == 0)
        return *rest == '\0';
    struct nic_filter_entry *entry = &filter->entries[filter->count++];
    snprintf(entry->name, sizeof entry->name, "%.*s", (int)length, text);
    entry->port = ANY_PORT;
    if (rest[0] == ':' && rest[1] && rest[1] != ':') {
        char *end;
        long port = strtol(rest + 1, &end, 10);
        entry->port = port >= ANY_PORT && port <= UINT8_MAX ? (int)port : 0;
        rest = entry->port ? end + strspn(end, BLANKS) : "?";
    }
    return (*rest == '\0' || *rest == ':') && length < sizeof entry->name &&
           !strpbrk(entry->name, "^=*;\"'");
}

/* Steps over blanks, and then over `mark` if it is there. Returns whether it was. */
static bool take_mark(char **text, char mark)
{
    *text += strspn(*text, BLANKS);
    bool found = **text == mark;
    *text += found;
    return found;
}

int nic_filter_parse(char *text, const char *source, struct nic_filter *out,
                     struct muster_error *error)
{
    *out = (struct nic_filter){0};
    out->excludes = take_mark(&text, '^');
    out->whole_names = take_mark(&text, '=');
    int status = 0;
    for (const char *entry; (entry = strsep(&text, ","));) {
        if (out->count == MAX_FILTER_ENTRIES)
            return FAIL(error, MUSTER_E_LIMIT,
                        "%s has more than %d entries; the start of a name stands for many NICs",
                        source, MAX_FILTER_ENTRIES);
        if (!add_entry(out, entry) && status == 0)
            status = FAIL(error, MUSTER_E_INVALID,
                          "%s has the entry \"%.80s\", which is not NAME or NAME:PORT; put commas "
                          "between entries, and ^ or = only before the whole list, as in "
                          "^=mlx5_0,mlx5_1:2",
                          source, entry);
    }
    return status;
}

bool nic_filter_entry_names(const struct nic_filter *filter, size_t index, const char *nic,
                            int port)
{
    const struct nic_filter_entry *entry = &filter->entries[index];
    return strncmp(nic, entry->name, strlen(entry->name) + filter->whole_names) == 0 &&
           (entry->port == ANY_PORT || entry->port == port);
}

bool nic_filter_allows(const struct nic_filter *filter, const char *nic, int port)
{
    bool named = filter->count == 0;
    for (size_t i = 0; i < filter->count; i++)
        named |= nic_filter_entry_names(filter, i, nic, port);
    return named != filter->excludes;
}
