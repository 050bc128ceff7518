#include "server/dataset/spec.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { TITLE_EXTRA_BYTES = sizeof "dataset \"\" (step 9223372036854775807)" };

struct dataset_spec *dataset_spec_new(const struct open_request *options, uint32_t world_size,
                                      int64_t generation, uint32_t leader, int64_t now)
{
    size_t title_size = strlen(options->name) + TITLE_EXTRA_BYTES;
    struct dataset_spec *spec = malloc(sizeof *spec + title_size);
    if (!spec)
        return NULL;
    *spec = (struct dataset_spec){
        .references = 1,
        .step = options->step,
        .generation = generation,
        .world_size = world_size,
        .ranks = options->ranks,
        .on_conflict = options->on_conflict,
        .resumed = options->resume,
        .from_format_1 = options->from_format_1,
        .leader = leader,
        .opened_at = now,
        .join_timeout_ms = options->join_timeout_ms,
    };
    snprintf(spec->name, sizeof spec->name, "%s", options->name);
    snprintf(spec->mask, sizeof spec->mask, "%s", options->mask ? options->mask : "");
    snprintf(spec->title, title_size, "dataset \"%s\" (step %" PRId64 ")", options->name,
             options->step);
    if (key_spec_copy(&options->key, &spec->key, NULL) == 0)
        return spec;
    free(spec);
    return NULL;
}

struct dataset_spec *dataset_spec_reference(struct dataset_spec *spec)
{
    spec->references++;
    return spec;
}

void dataset_spec_unreference(struct dataset_spec *spec)
{
    if (!spec || --spec->references > 0)
        return;
    key_spec_free(&spec->key);
    free(spec);
}

bool dataset_spec_matches(const struct dataset_spec *spec, const struct attach_request *request)
{
    return (!request->name[0] || strcmp(request->name, spec->name) == 0) &&
           (request->step < 0 || request->step == spec->step) &&
           (request->generation == 0 || request->generation == spec->generation);
}

bool dataset_spec_has_key(const struct dataset_spec *spec, const struct key_spec *key)
{
    const char *const *own_names;
    const char *const *names;
    size_t count = key_spec_names(&spec->key, &own_names);
    bool same = count == key_spec_names(key, &names);
    for (size_t i = 0; same && i < count; i++)
        same = strcmp(own_names[i], names[i]) == 0;
    return same;
}

bool dataset_spec_has_mask(const struct dataset_spec *spec, const char *mask)
{
    if (!mask || !mask[0])
        return !spec->mask[0] || spec->from_format_1;
    return strcmp(spec->mask, mask) == 0;
}
