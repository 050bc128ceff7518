/* The model's rules for datasets, as docs/datasets.md and docs/durability.md give them. */
#include "tests/simulation/lifecycle/model.h"

struct model model;

void row_list_append(struct row_list *list, const struct row *rows, size_t count)
{
    REQUIRE(list->count + count <= MAX_MODEL_ROWS, "the model has too many rows");
    memcpy(list->rows + list->count, rows, count * sizeof *rows);
    list->count += count;
}

void model_stored_rows(const struct model_dataset *dataset, struct row_list *out)
{
    out->count = 0;
    row_list_append(out, dataset->resumed.rows, dataset->resumed.count);
    for (size_t rank = 0; rank < MAX_WORLD; rank++) {
        const struct member *member = dataset->members[rank];
        if (member)
            row_list_append(out, member->pushed.rows, member->pushed.count);
    }
}

uint32_t model_count_members(const struct model_dataset *dataset, enum member_state state)
{
    uint32_t count = 0;
    for (size_t rank = 0; rank < MAX_WORLD; rank++)
        count += dataset->members[rank] && dataset->members[rank]->state == state;
    return count;
}

uint32_t model_count_joined(const struct model_dataset *dataset)
{
    uint32_t count = 0;
    for (size_t rank = 0; rank < MAX_WORLD; rank++)
        count += dataset->members[rank] != NULL;
    return count;
}

/* The ranks that have joined, or still may. */
static uint32_t count_possible_ranks(const struct model_dataset *dataset)
{
    return dataset->launch->world_size - (uint32_t)__builtin_popcount(dataset->overdue_ranks);
}

bool model_is_closed(const struct model_dataset *dataset)
{
    uint32_t joined = model_count_joined(dataset);
    return !model_count_members(dataset, MEMBER_OPEN) &&
           (joined == dataset->terms.ranks || joined == count_possible_ranks(dataset));
}

bool model_cannot_complete(const struct model_dataset *dataset)
{
    return model_count_members(dataset, MEMBER_LOST) || dataset->has_extra_rank ||
           dataset->damaged || count_possible_ranks(dataset) < dataset->terms.ranks;
}

bool model_awaits_publish(const struct model_dataset *dataset)
{
    return dataset->promise.owner && !dataset->promise.published;
}

bool model_is_removable(const struct model_dataset *dataset)
{
    return !dataset->removed && model_is_closed(dataset) && !model_awaits_publish(dataset);
}

bool model_matches(const struct model_dataset *dataset, const char *name, int64_t step,
                   int64_t generation)
{
    return !dataset->removed && (!name || strcmp(name, dataset->terms.name) == 0) &&
           (step < 0 || step == dataset->terms.step) &&
           (!generation || generation == dataset->generation);
}

struct model_dataset *model_find(const char *name, int64_t step, int64_t generation)
{
    for (size_t i = model.dataset_count; i-- > 0;)
        if (model_matches(&model.datasets[i], name, step, generation))
            return &model.datasets[i];
    return NULL;
}

/* It is the launch's oldest that is newer than all that this rank, or in a named launch this
 * process, has joined. Those for one rank alone are kept apart. */
struct model_dataset *model_generation_to_join(const struct model_worker *worker,
                                               const struct open_terms *terms)
{
    struct model_dataset *oldest = NULL;
    for (size_t i = model.dataset_count; i-- > 0;) {
        struct model_dataset *dataset = &model.datasets[i];
        if (dataset->launch != worker->launch ||
            !model_matches(dataset, terms->name, terms->step, 0) ||
            (dataset->terms.ranks == 1) != (terms->ranks == 1))
            continue;
        const struct member *member = dataset->members[worker->rank];
        if (dataset->rows_dropped ||
            (member && (!worker->launch->named || member->process_id == worker->process_id)))
            break;
        oldest = dataset;
    }
    return oldest;
}

/* Closes the generation that `dataset` has resumed, if that is another launch's and still there. */
static void take_over_resumed(const struct model_dataset *dataset)
{
    if (!dataset->terms.resume || dataset->generation == 1)
        return;
    struct model_dataset *resumed =
        model_find(dataset->terms.name, dataset->terms.step, dataset->generation - 1);
    if (!resumed || resumed->launch == dataset->launch)
        return;
    if (!model_is_closed(resumed))
        world_count("datasets taken over by a resume");
    resumed->taken_over = true;
    for (size_t rank = 0; rank < MAX_WORLD; rank++)
        if (resumed->members[rank])
            model_lose(resumed->members[rank], MUSTER_E_SUPERSEDED);
}

void model_find_takeovers(void)
{
    for (size_t i = 0; i < model.dataset_count; i++) {
        model.datasets[i].taken_over = false;
        if (!model.datasets[i].removed)
            take_over_resumed(&model.datasets[i]);
    }
}

static int begin_generation(const struct model_worker *worker, const struct open_terms *terms,
                            struct model_dataset **out)
{
    const struct model_dataset *last = model_find(terms->name, terms->step, 0);
    if (last && terms->resume && last->rows_dropped)
        return MUSTER_E_NOT_FOUND;
    *out = &model.datasets[model.dataset_count++];
    **out = (struct model_dataset){*terms, worker->launch, last ? last->generation + 1 : 1,
                                   worker->rank, model.period};
    if (last && terms->resume)
        model_stored_rows(last, &(*out)->resumed);
    take_over_resumed(*out);
    return 0;
}

static bool disagrees_on_size(const struct model_dataset *dataset, int64_t rows)
{
    return rows >= 0 && dataset->terms.expected_rows >= 0 && rows != dataset->terms.expected_rows;
}

static int check_join(struct model_dataset *dataset, const struct model_worker *worker,
                      const struct open_terms *terms)
{
    uint32_t rank = worker->rank;
    if (dataset->taken_over ||
        (dataset->members[rank] && dataset->members[rank]->process_id > worker->process_id))
        return MUSTER_E_SUPERSEDED;
    if (dataset->damaged)
        return MUSTER_E_INCOMPLETE;
    if (!dataset->members[rank] && model_count_joined(dataset) == dataset->terms.ranks) {
        world_count("extra ranks");
        dataset->promise.published &= dataset->has_extra_rank;
        dataset->has_extra_rank = true;
        return MUSTER_E_MISMATCH;
    }
    bool agrees = terms->ranks == dataset->terms.ranks && terms->resume == dataset->terms.resume &&
                  terms->conflicts_fail == dataset->terms.conflicts_fail &&
                  !disagrees_on_size(dataset, terms->expected_rows);
    return agrees ? 0 : MUSTER_E_MISMATCH;
}

int model_open(struct model_worker *worker, const struct open_terms *terms, struct member **out)
{
    struct model_dataset *dataset = model_generation_to_join(worker, terms);
    TRY(dataset ? check_join(dataset, worker, terms) : begin_generation(worker, terms, &dataset));
    if (dataset->overdue_ranks & 1U << worker->rank)
        world_count("joins by an overdue rank");
    if (dataset->members[worker->rank]) {
        world_count("replaced ranks");
        model_abandon_promise(dataset->members[worker->rank]);
        model_lose(dataset->members[worker->rank], MUSTER_E_SUPERSEDED);
        dataset->rows_version++;
    }
    const struct member *owner = dataset->promise.owner;
    if (dataset->has_had_outcome && owner && owner->state != MEMBER_OPEN) {
        world_count("promises ended by a new rank");
        dataset->promise.owner = NULL;
    }
    dataset->has_had_outcome = false;
    *out = dataset->members[worker->rank] = &model.members[model.member_count++];
    **out = (struct member){dataset, worker->process_id, worker->rank};
    dataset->terms.expected_rows = MAX(dataset->terms.expected_rows, terms->expected_rows);
    dataset->promise.published = false;
    dataset->closed_in = -1;
    return 0;
}

void model_lose(struct member *member, int loss_code)
{
    if (member->state != MEMBER_OPEN)
        return;
    member->state = MEMBER_LOST;
    member->loss_code = loss_code;
}

void model_expect(struct member *member, int64_t rows)
{
    if (member->state != MEMBER_OPEN)
        return;
    member->lost_with_all_rows = disagrees_on_size(member->dataset, rows);
    if (member->lost_with_all_rows)
        model_lose(member, MUSTER_E_MISMATCH);
    else
        member->dataset->terms.expected_rows = rows;
}

/* It falls to rank 0, or else to the first that is still there. */
void model_promise(struct member *member)
{
    struct model_promise *promise = &member->dataset->promise;
    if (member->state == MEMBER_OPEN && (!promise->owner || member->rank == 0))
        *promise = (struct model_promise){true, member->rank, member};
}

void model_abandon_promise(const struct member *member)
{
    if (member->dataset->promise.owner == member)
        member->dataset->promise.owner = NULL;
}

int model_publish(const struct model_handle *result, double value)
{
    struct model_promise *promise = &result->dataset->promise;
    if (result->rows_version != result->dataset->rows_version || !model_is_closed(result->dataset))
        return MUSTER_E_SUPERSEDED;
    if (!promise->made)
        return MUSTER_E_NOT_FOUND;
    if (!promise->published)
        promise->value = value;
    promise->published = true;
    return 0;
}

static void mark_damaged(struct model_dataset *dataset)
{
    dataset->damaged = true;
    dataset->rows_version++;
    dataset->promise.published = false;
    for (size_t rank = 0; rank < MAX_WORLD; rank++)
        if (dataset->members[rank])
            model_lose(dataset->members[rank], MUSTER_E_INCOMPLETE);
}

/* Leaves out the rows of the push with this tag. */
static struct row_list without_push(const struct row_list *list, int64_t tag)
{
    struct row_list rest = {0};
    for (size_t i = 0; i < list->count; i++)
        if (PUSH_OF_TAG(list->rows[i].tag) != PUSH_OF_TAG(tag))
            row_list_append(&rest, &list->rows[i], 1);
    return rest;
}

static bool has_push(const struct row_list *list, int64_t tag)
{
    return without_push(list, tag).count < list->count;
}

bool model_stores_push(const struct model_dataset *dataset, int64_t tag)
{
    for (size_t i = 0; i < model.member_count; i++)
        if (model.members[i].dataset == dataset && has_push(&model.members[i].pushed, tag))
            return true;
    return has_push(&dataset->resumed, tag);
}

void model_damage_push(int64_t tag)
{
    for (size_t i = 0; i < model.dataset_count; i++) {
        struct model_dataset *dataset = &model.datasets[i];
        if (model_stores_push(dataset, tag))
            mark_damaged(dataset);
        dataset->resumed = without_push(&dataset->resumed, tag);
    }
    for (size_t i = 0; i < model.member_count; i++)
        model.members[i].pushed = without_push(&model.members[i].pushed, tag);
}

void model_damage_all_records(struct model_dataset *dataset)
{
    memset((void *)dataset->members, 0, sizeof dataset->members);
    dataset->resumed.count = 0;
    dataset->terms.expected_rows = -1;
    dataset->promise = (struct model_promise){0};
    mark_damaged(dataset);
}

/* Whether a rank that has not opened the dataset no longer can. */
static bool is_overdue(const struct model_dataset *dataset, uint32_t rank)
{
    const struct model_slot *slot = &dataset->launch->slots[rank];
    bool ranks_return = dataset->launch->ranks_return;
    if (dataset->taken_over || dataset->damaged)
        return true;
    if (slot->state == SLOT_CONNECTED)
        return false;
    if (slot->state == SLOT_LEFT)
        return model.period > MAX(slot->left_in, dataset->opened_in) &&
               (!ranks_return || dataset->terms.short_join_timeout);
    bool may_return = (slot->state == SLOT_SILENT || ranks_return) &&
                      dataset >= model.datasets + slot->datasets_before;
    if (slot->state != SLOT_UNTAKEN && !may_return)
        return true;
    return dataset->terms.short_join_timeout && model.period > dataset->opened_in;
}

static uint32_t find_overdue_ranks(const struct model_dataset *dataset)
{
    uint32_t ranks = 0;
    bool is_full = model_count_joined(dataset) == dataset->terms.ranks;
    for (uint32_t rank = 0; !is_full && rank < dataset->launch->world_size; rank++)
        if (!dataset->members[rank] && is_overdue(dataset, rank))
            ranks |= 1U << rank;
    return ranks;
}

void model_review(int period)
{
    for (size_t i = 0; i < model.dataset_count; i++) {
        struct model_dataset *dataset = &model.datasets[i];
        if (dataset->removed || dataset->rows_dropped)
            continue;
        uint32_t overdue_ranks = find_overdue_ranks(dataset);
        if (overdue_ranks & ~dataset->overdue_ranks)
            world_count("overdue ranks");
        if (dataset->overdue_ranks & ~overdue_ranks)
            world_count("late ranks");
        dataset->overdue_ranks = overdue_ranks;
        dataset->has_had_outcome |= model_is_closed(dataset) || model_cannot_complete(dataset);
        if (dataset->closed_in < 0 && model_is_closed(dataset))
            dataset->closed_in = period;
    }
}

bool model_is_past_keep(const struct model_dataset *dataset)
{
    uint64_t count = 0;
    for (const struct model_dataset *newer = dataset + 1;
         newer < model.datasets + model.dataset_count; newer++)
        count += model_matches(newer, dataset->terms.name, -1, 0) && model_is_closed(newer);
    return model_is_removable(dataset) && model.options.keep && count >= model.options.keep;
}

/* Whether its launch has a worker, and the rows of fewer than --keep newer closed ones. */
static bool is_kept_for_launch(const struct model_dataset *dataset)
{
    uint64_t count = 0;
    for (const struct model_dataset *newer = dataset + 1;
         newer < model.datasets + model.dataset_count; newer++)
        count += newer->launch == dataset->launch && !newer->rows_dropped &&
                 model_matches(newer, dataset->terms.name, -1, 0) && model_is_closed(newer);
    return model_has_session(dataset->launch) && count < model.options.keep;
}

/* Neither takes rows that a client holds. Moving rows to disk changes no answer. */
bool model_apply_retention(void)
{
    const struct server_options *options = &model.options;
    bool changed = false;
    for (size_t i = 0; i < model.dataset_count; i++) {
        struct model_dataset *dataset = &model.datasets[i];
        if (!model_is_removable(dataset))
            continue;
        if (model_is_past_keep(dataset))
            dataset->evictable_versions |= (uint64_t)1 << dataset->rows_version % 64;
        if (model_is_held(dataset)) {
            if (!options->has_journal && model_is_past_keep(dataset))
                world_count("held datasets past --keep");
        } else if (options->retain_ms && model.period >= dataset->closed_in + 2) {
            world_count("removals by --retain");
            changed = dataset->removed = true;
        } else if (options->drops_rows && !dataset->rows_dropped && model_is_past_keep(dataset) &&
                   !is_kept_for_launch(dataset)) {
            world_count("drops by --keep");
            changed = dataset->rows_dropped = true;
        }
    }
    return changed;
}
