#include "common/transport/set.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/base/setting.h"

const char *const transport_names[] = {"local", "verbs", "ucx", "tcp", NULL};

uint32_t transport_bit(const char *name)
{
    for (size_t i = 0; i < TRANSPORT_COUNT; i++)
        if (strcasecmp(name, transport_names[i]) == 0)
            return 1U << i;
    return 0;
}

int transport_set_parse(const char *text, const char *source, uint32_t *out,
                        struct muster_error *error)
{
    char list[256];
    *out = 0;
    TRY(setting_trim(text ? text : "auto", source, list, sizeof list, error));
    if (strcasecmp(list, "auto") == 0)
        return 0;
    char *rest;
    const char *name = strtok_r(list, ", \t", &rest);
    for (; name && transport_bit(name); name = strtok_r(NULL, ", \t", &rest))
        *out |= transport_bit(name);
    if (name || !*out)
        return FAIL(error, MUSTER_E_INVALID,
                    "%s must be auto, or one or more of %s with commas between them, not \"%s\"",
                    source, transport_set_text(ALL_TRANSPORTS).text, text);
    return 0;
}

struct transport_set_text transport_set_text(uint32_t set)
{
    struct transport_set_text names = {"none"};
    size_t used = 0;
    for (size_t i = 0; i < TRANSPORT_COUNT; i++)
        if (set & 1U << i)
            used += (size_t)snprintf(names.text + used, sizeof names.text - used, "%s%s",
                                     used ? "," : "", transport_names[i]);
    return names;
}

bool transport_is_module(const char *name)
{
    return strcmp(name, "verbs") == 0 || strcmp(name, "ucx") == 0;
}
