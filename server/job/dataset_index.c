#include "server/job/dataset_index.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/base/list.h"
#include "common/base/text.h"

enum { ANY_STEP = -1 };

/* What a group's datasets have in common. */
struct group_key {
    int64_t step;   /* or ANY_STEP */
    int64_t launch; /* for a series, its launch's number; else 0 */
    bool alone;     /* for a series, whether its datasets are for one rank */
    char name[MAX_NAME_BYTES + 1];
};

/* The hash key under which a job groups the datasets of that name and step. With ANY_STEP, the
 * group has all datasets of the name. */
static struct group_key key_of_step(const char *name, int64_t step)
{
    struct group_key key = {step};
    snprintf(key.name, sizeof key.name, "%s", name);
    return key;
}

/* The hash key under which a job groups the datasets that one launch has opened with the name and
 * step in `options`. Datasets for a single rank are grouped apart from those for several. */
static struct group_key key_of_series(const struct launch *launch,
                                      const struct open_request *options)
{
    struct group_key key = key_of_step(options->name, options->step);
    key.launch = launch->number;
    key.alone = options->ranks == 1;
    return key;
}

/* How many bytes of a dataset group's hash key are hashed and compared: those up to the end of its
 * name. */
static size_t size_of_key(const struct group_key *key)
{
    return offsetof(struct group_key, name) + strlen(key->name);
}

/* The job's group of datasets with that key, or NULL. */
static struct dataset_group *find_group(const struct job *job, struct group_key key)
{
    return hash_table_find(&job->groups, &key, size_of_key(&key));
}

/* The job's group of datasets with that key, made empty if there is none. Returns NULL if there is
 * no memory. */
static struct dataset_group *find_or_add_group(struct job *job, struct group_key key)
{
    struct dataset_group *group = find_group(job, key);
    if (group)
        return group;
    size_t size = size_of_key(&key);
    group = calloc(1, sizeof *group + size);
    if (!group)
        return NULL;
    memcpy(group->key, &key, size);
    hash_table_add(&job->groups, &group->in_table, group, group->key, size);
    return group;
}

/* Removes a group from the job and frees it, if no dataset is left in it. Accepts NULL. */
static void free_group_if_empty(struct job *job, struct dataset_group *group)
{
    if (!group || group->datasets)
        return;
    hash_table_remove(&job->groups, &group->in_table);
    free(group);
}

/* Where the head of that list of datasets is kept: in the entry's job, launch or groups. */
static struct dataset_entry **head_of_list(const struct dataset_entry *entry,
                                           enum dataset_list list)
{
    switch (list) {
    case LIST_ALL:
        return &entry->job->datasets;
    case LIST_SAME_NAME:
        return &entry->name_group->datasets;
    case LIST_SAME_STEP:
        return &entry->step_group->datasets;
    case LIST_SAME_SERIES:
        return &entry->series_group->datasets;
    case LIST_OPEN:
        return &entry->dataset.launch->open_datasets;
    case LIST_LACKING_RANKS:
        return &entry->dataset.launch->datasets_lacking_ranks;
    case LIST_EVICTABLE:
        return &entry->name_group->evictable;
    case LIST_CLOSED_IN_MEMORY:
        return &entry->job->closed_in_memory;
    case LIST_UNHELD:
        return &entry->job->unheld;
    case LIST_WATCHED:
        return &entry->job->watched;
    case LIST_CLOSED:
        return &entry->job->closed;
    default:
        return &entry->job->with_effects;
    }
}

void entry_set_listed(struct dataset_entry *entry, enum dataset_list list, bool listed)
{
    /* Every member of a list has a `prev`: the first one's is the last. */
    if (listed == (entry->links[list].prev != NULL))
        return;
    struct dataset_entry **head = head_of_list(entry, list);
    if (!listed) {
        DOUBLY_REMOVE_BY(*head, entry, links[list].prev, links[list].next);
        entry->links[list].prev = NULL;
    } else if (list <= LIST_SAME_SERIES) {
        DOUBLY_PREPEND_BY(*head, entry, links[list].prev, links[list].next);
    } else {
        DOUBLY_APPEND_BY(*head, entry, links[list].prev, links[list].next);
    }
}

void entry_update_launch_lists(struct dataset_entry *entry)
{
    const struct dataset *dataset = &entry->dataset;
    entry_set_listed(entry, LIST_OPEN, !dataset_is_closed(dataset));
    entry_set_listed(entry, LIST_LACKING_RANKS,
                     dataset_lacks_ranks(dataset) && dataset->rows.location != ROWS_DROPPED);
    launch_update_lists(dataset->launch);
}

/* Moves the first dataset of one list of closed datasets to the end of another. */
static void move_first_closed(struct dataset_entry **from, struct dataset_entry **to)
{
    struct dataset_entry *entry = *from;
    DOUBLY_REMOVE_BY(*from, entry, links[LIST_CLOSED].prev, links[LIST_CLOSED].next);
    DOUBLY_APPEND_BY(*to, entry, links[LIST_CLOSED].prev, links[LIST_CLOSED].next);
}

/* Takes the first `count` datasets off a list of closed ones, and returns them as a list in order
 * of closing. It is a stable merge sort. */
static struct dataset_entry *take_sorted(struct dataset_entry **from, size_t count)
{
    struct dataset_entry *sorted = NULL;
    if (count <= 1) {
        if (count)
            move_first_closed(from, &sorted);
        return sorted;
    }
    struct dataset_entry *left = take_sorted(from, count / 2);
    struct dataset_entry *right = take_sorted(from, count - count / 2);
    while (left || right) {
        bool is_left_first = !right || (left && left->dataset.retention.closed_at <=
                                                    right->dataset.retention.closed_at);
        move_first_closed(is_left_first ? &left : &right, &sorted);
    }
    return sorted;
}

void job_sort_closed_datasets(struct job *job)
{
    size_t count = 0;
    for (const struct dataset_entry *at = job->closed; at; at = entry_next(at, LIST_CLOSED))
        count++;
    job->closed = take_sorted(&job->closed, count);
}

void entry_unreference(struct dataset_entry *entry)
{
    if (!entry || --entry->references > 0)
        return;
    dataset_destroy(&entry->dataset);
    free(entry->partial_file.note);
    free(entry);
}

void job_unlist_dataset(struct dataset_entry *entry)
{
    struct job *job = entry->job;
    /* LIST_WITH_EFFECTS has a reference of its own, and outlasts a removal. */
    for (enum dataset_list list = LIST_ALL; list < LIST_WITH_EFFECTS; list++)
        entry_set_listed(entry, list, false);
    free_group_if_empty(job, entry->series_group);
    free_group_if_empty(job, entry->step_group);
    free_group_if_empty(job, entry->name_group);
    entry->name_group = entry->step_group = entry->series_group = NULL;
    entry->dataset.launch->dataset_count--;
    launch_update_lists(entry->dataset.launch);
    entry->dataset.launch = NULL;
    job->dataset_count--;
    entry_unreference(entry);
}

int job_add_dataset(struct job *job, struct launch *launch, const struct open_request *options,
                    int64_t generation, uint32_t leader, struct journal_file log, int64_t now,
                    struct dataset_entry **out, struct muster_error *error)
{
    struct dataset_spec *spec =
        dataset_spec_new(options, launch->world_size, generation, leader, now);
    struct dataset_entry *entry = spec ? malloc(sizeof *entry) : NULL;
    if (!entry) {
        dataset_spec_unreference(spec);
        return FAIL_MEMORY(error);
    }
    *entry = (struct dataset_entry){
        .job = job,
        .order = job->datasets ? job->datasets->order + 1 : 0,
        .references = 1,
        .name_group = find_or_add_group(job, key_of_step(spec->name, ANY_STEP)),
        .step_group = find_or_add_group(job, key_of_step(spec->name, spec->step)),
        .series_group = find_or_add_group(job, key_of_series(launch, options))};
    launch->dataset_count++;
    job->dataset_count++;
    if (dataset_init(&entry->dataset, &job->context, launch, spec, log, NULL) != 0 ||
        !entry->name_group || !entry->step_group || !entry->series_group) {
        job_unlist_dataset(entry);
        return FAIL_MEMORY(error);
    }
    for (enum dataset_list list = LIST_ALL; list <= LIST_SAME_SERIES; list++)
        entry_set_listed(entry, list, true);
    entry_set_listed(entry, LIST_WATCHED, true);
    entry_update_launch_lists(entry);
    *out = entry;
    return 0;
}

struct dataset_entry *job_newest_dataset(const struct job *job, const char *name, int64_t step)
{
    const struct dataset_group *group = find_group(job, key_of_step(name, MAX(step, ANY_STEP)));
    return group ? group->datasets : NULL;
}

struct dataset_entry *job_newest_in_series(const struct job *job, const struct launch *launch,
                                           const struct open_request *request)
{
    const struct dataset_group *group = find_group(job, key_of_series(launch, request));
    return group ? group->datasets : NULL;
}

struct dataset_entry *job_look_up_dataset(const struct job *job,
                                          const struct attach_request *request)
{
    struct dataset_entry *entry = job_newest_dataset(job, request->name, request->step);
    while (entry && !dataset_spec_matches(entry->dataset.spec, request))
        entry = entry_next(entry, request->step < 0 ? LIST_SAME_NAME : LIST_SAME_STEP);
    return entry;
}

int job_find_dataset(const struct job *job, const struct attach_request *request,
                     struct dataset_entry **out, struct muster_error *error)
{
    TRY(text_check_name(request->name, "a dataset's name", error));
    *out = job_look_up_dataset(job, request);
    if (*out)
        return 0;
    if (find_group(job, key_of_step(request->name, ANY_STEP)))
        return FAIL(
            error, MUSTER_E_NOT_FOUND,
            "dataset \"%s\" has no such step or generation; `muster ls` lists those that it has",
            request->name);
    struct suggestion suggestion = {.typed = request->name};
    for (const struct dataset_entry *entry = job->datasets; entry;
         entry = entry_next(entry, LIST_ALL))
        suggestion_offer(&suggestion, entry->dataset.spec->name);
    if (suggestion.best)
        return FAIL(error, MUSTER_E_NOT_FOUND, "no dataset is named \"%s\"; did you mean \"%s\"?",
                    request->name, suggestion.best);
    return FAIL(error, MUSTER_E_NOT_FOUND,
                "no rank of job \"%s\" has opened a dataset \"%s\", or it has been removed",
                job->context.name, request->name);
}
