#include "tests/simulation/lifecycle/view.h"

static void take_state(const struct model_dataset *dataset, struct view *view)
{
    *view = (struct view){.removed = dataset->removed,
                          .rows_dropped = dataset->rows_dropped,
                          .damaged = dataset->damaged,
                          .closed = model_is_closed(dataset),
                          .cannot_complete = model_cannot_complete(dataset),
                          .awaits_publish = model_awaits_publish(dataset),
                          .rows_version = dataset->rows_version,
                          .expected_rows = -1};
}

static void deduplicate(const struct model_dataset *dataset, struct view *view)
{
    size_t stored = view->rows.count;
    if (dataset->terms.keyed)
        view->rows.count = rows_deduplicate(view->rows.rows, stored);
    view->duplicates = (int64_t)(stored - view->rows.count);
    if (view->duplicates && dataset->terms.conflicts_fail)
        view->code = MUSTER_E_CONFLICT;
}

/* A damaged journal cannot tell which ranks did not finish, so none is named. */
static void take_unfinished_ranks(const struct model_dataset *dataset, struct view *view)
{
    bool is_full = model_count_joined(dataset) == dataset->terms.ranks;
    for (uint32_t rank = 0; !dataset->damaged && rank < dataset->launch->world_size; rank++) {
        const struct member *member = dataset->members[rank];
        if (member ? member->state == MEMBER_LOST : dataset->overdue_ranks & 1U << rank)
            view->missing_ranks |= 1U << rank;
        else if (member ? member->state == MEMBER_OPEN : !is_full)
            view->pending_ranks |= 1U << rank;
    }
}

void view_take(const struct model_dataset *dataset, struct view *out)
{
    take_state(dataset, out);
    out->has_metric = model_count_joined(dataset) > 0;
    out->expected_rows = dataset->terms.expected_rows;
    out->promise = dataset->promise;
    model_stored_rows(dataset, &out->rows);
    deduplicate(dataset, out);
    take_unfinished_ranks(dataset, out);
    bool miscounted = out->expected_rows >= 0 && out->expected_rows != (int64_t)out->rows.count;
    if (!out->closed || out->cannot_complete || (miscounted && !out->code))
        out->code = MUSTER_E_INCOMPLETE;
}

void view_take_resumed(const struct model_dataset *dataset, struct view *out)
{
    take_state(dataset, out);
    out->rows = dataset->resumed;
    deduplicate(dataset, out);
}
