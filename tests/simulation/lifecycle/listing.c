#include "tests/simulation/lifecycle/listing.h"

#include <inttypes.h>

#include "tests/simulation/lifecycle/actions.h"
#include "tests/simulation/lifecycle/view.h"
#include "tests/simulation/tasks.h"

/* A member that is null gives -1. */
static int64_t number_at(const json_t *entry, const char *key)
{
    const json_t *value = json_object_get(entry, key);
    return json_is_integer(value) ? json_integer_value(value) : -1;
}

static bool text_is(const json_t *entry, const char *key, const char *text)
{
    return strcmp(json_string_value(json_object_get(entry, key)), text) == 0;
}

static bool is_entry_of(const json_t *entry, const struct model_dataset *dataset)
{
    return entry && text_is(entry, "name", dataset->terms.name) &&
           number_at(entry, "step") == dataset->terms.step &&
           number_at(entry, "generation") == dataset->generation;
}

static const char *state_once_built(const struct view *view)
{
    if (!view->closed)
        return "open";
    if (view->code)
        return "failed";
    return view->awaits_publish ? "scoring" : "sealed";
}

/* The states that a closed dataset may be in while it has no result. */
static bool may_be_unbuilt(const json_t *entry, const struct view *view)
{
    bool may_be_on_disk =
        model.options.has_journal && (model.options.keep || server_restart_count());
    /* Without a journal, only a failed build leaves rows on disk with no result. */
    may_be_on_disk |= model.options.keep && tasks_starved_count();
    if (text_is(entry, "state", "scoring"))
        return !tasks_are_idle();
    if (text_is(entry, "state", "failed"))
        return tasks_starved_count() || view->damaged;
    return text_is(entry, "state", "stored") && may_be_on_disk;
}

static bool state_fits(const json_t *entry, const struct view *view)
{
    if (view->closed && number_at(entry, "rows") < 0)
        return may_be_unbuilt(entry, view);
    return text_is(entry, "state", state_once_built(view)) &&
           (!view->closed || (number_at(entry, "rows") == (int64_t)view->rows.count &&
                              number_at(entry, "duplicates") == view->duplicates));
}

/* Corrupt rows still count as received. */
static bool counts_fit(const json_t *entry, const struct model_dataset *dataset,
                       const struct view *view)
{
    return number_at(entry, "launch") == dataset->launch - model.launches + 1 &&
           number_at(entry, "ranks_joined") == model_count_joined(dataset) &&
           number_at(entry, "ranks_finished") == model_count_members(dataset, MEMBER_FINISHED) &&
           number_at(entry, "ranks_lost") == model_count_members(dataset, MEMBER_LOST) &&
           number_at(entry, "expected_rows") == view->expected_rows &&
           json_is_true(json_object_get(entry, "has_rows")) == !view->rows_dropped &&
           (view->damaged ||
            number_at(entry, "rows_received") == (int64_t)view->rows.count + view->duplicates);
}

static void check_entry(const json_t *entry, const struct model_dataset *dataset)
{
    struct view view;
    view_take(dataset, &view);
    REQUIRE(is_entry_of(entry, dataset) && state_fits(entry, &view) &&
                counts_fit(entry, dataset, &view),
            "dataset %td should be generation %" PRId64 " of %s, %s with %zu rows, but is %s",
            dataset - model.datasets, dataset->generation, dataset->terms.name,
            state_once_built(&view), view.rows.count, entry ? json_dumps(entry, 0) : "not listed");
}

void listing_check(void)
{
    json_t *answer = server_ask("/api/v1/datasets");
    const json_t *entries = json_object_get(answer, "datasets");
    size_t listed = 0;
    for (size_t i = model.dataset_count; i-- > 0;)
        if (!model.datasets[i].removed)
            check_entry(json_array_get(entries, listed++), &model.datasets[i]);
    REQUIRE(listed == json_array_size(entries), "a dataset that was removed is listed");
    json_decref(answer);
}

bool listing_has(const struct model_dataset *dataset)
{
    json_t *answer = server_ask("/api/v1/datasets");
    const json_t *entries = json_object_get(answer, "datasets");
    bool found = false;
    for (size_t i = 0; i < json_array_size(entries); i++)
        found |= is_entry_of(json_array_get(entries, i), dataset);
    json_decref(answer);
    return found;
}
