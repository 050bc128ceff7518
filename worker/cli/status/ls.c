#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/cli/dataset_flags.h"
#include "worker/cli/status/status.h"

struct listing {
    struct watch watch;
    struct dataset_flags flags;
    const char *state, *ranks;
    struct buffer parameters;
    json_t *document;
    struct buffer text;
};

static int choose(struct listing *listing, char **operands, struct muster_error *error)
{
    if (operands[0] && operands[1])
        return FAIL(error, MUSTER_E_INVALID, "name at most one dataset, as in `muster ls val`");
    if (listing->ranks && (!operands[0] || listing->state))
        return FAIL(error, MUSTER_E_INVALID,
                    "--ranks needs a name and takes no --state, as in `muster ls val --ranks`");
    if (operands[0])
        TRY(text_check_name(operands[0], "a dataset's name", error));
    struct dataset_choice unused; /* the API takes the text, so this is only a check */
    TRY(dataset_flags_parse(&listing->flags, &unused, error));
    parameter_add(&listing->parameters, "name", operands[0]);
    parameter_add(&listing->parameters, "step", listing->flags.step);
    parameter_add(&listing->parameters, "generation", listing->flags.generation);
    parameter_add(&listing->parameters, "state", listing->state);
    return listing->parameters.failed ? FAIL_MEMORY(error) : 0;
}

static int list_datasets(struct listing *listing, json_t *into, struct muster_error *error)
{
    return watch_fetch_list(&listing->watch, "datasets", buffer_text(&listing->parameters), into,
                            error);
}

/* An admin need not name the job if only one has such a dataset. */
static int find_job(struct listing *listing, json_t *found, struct muster_error *error)
{
    TRY(list_datasets(listing, found, error));
    const json_t *datasets = json_object_get(found, "datasets");
    const char *first = text_at(json_array_get(datasets, 0), "job");
    const char *last = text_at(json_array_get(datasets, json_array_size(datasets) - 1), "job");
    if (!*first)
        return FAIL(error, MUSTER_E_NOT_FOUND, "no job has such a dataset; see `muster ls`");
    if (strcmp(first, last) != 0)
        return FAIL(error, MUSTER_E_INVALID,
                    "jobs \"%s\" and \"%s\" both have such a dataset; give --job", first, last);
    parameter_add(&listing->parameters, "job", first);
    return 0;
}

static int list_ranks(struct listing *listing, struct muster_error *error)
{
    struct watch *watch = &listing->watch;
    if (!watch->login.job && token_claims(watch->credentials.token, ADMIN)) {
        json_t *found = json_object();
        int status = find_job(listing, found, error);
        json_decref(found);
        TRY(status);
    }
    TRY(watch_fetch_list(watch, "ranks", buffer_text(&listing->parameters), listing->document,
                         error));
    json_t *alone = json_pack("[O]", json_object_get(listing->document, "dataset"));
    const json_t *ranks = json_object_get(listing->document, "ranks");
    view_datasets(&listing->text, alone, 1);
    buffer_printf(&listing->text, "\n");
    if (json_array_size(ranks))
        view_ranks(&listing->text, ranks);
    else
        buffer_printf(&listing->text, "Its ranks were forgotten with its rows; see --keep.\n");
    view_problems(&listing->text, *text_at(json_array_get(alone, 0), "problem") ? alone : ranks);
    json_decref(alone);
    return 0;
}

static int list(struct listing *listing, char **operands, struct muster_error *error)
{
    TRY(choose(listing, operands, error));
    TRY(watch_start(&listing->watch, error));
    if (listing->ranks) {
        TRY(list_ranks(listing, error));
    } else {
        TRY(list_datasets(listing, listing->document, error));
        const json_t *datasets = json_object_get(listing->document, "datasets");
        view_datasets(&listing->text, datasets, SIZE_MAX);
        view_problems(&listing->text, datasets);
        if (!json_array_size(datasets) && (listing->parameters.size || listing->watch.login.job))
            buffer_printf(&listing->text,
                          "None matches. With no name or flag, `muster ls` lists all.\n");
    }
    return watch_print(&listing->watch, listing->document, &listing->text, error);
}

int command_ls(char **argv)
{
    static const struct usage usage = {
        "ls [FLAGS] [NAME]",
        "Lists datasets, newest first, with the rank that each is waiting for. A job's token "
        "shows\n"
        "that job alone.",
        false,
    };
    struct listing listing = {0};
    struct flag flags[4 + WATCH_FLAGS] = {
        {"--step", "N", "only that step", &listing.flags.step},
        {"--generation", "N", "only that generation", &listing.flags.generation},
        {"--state", "STATE", "only open, scoring, sealed, failed or stored ones", &listing.state},
        {"--ranks", NULL, "each rank's part in the newest of that name", &listing.ranks},
    };
    watch_describe_flags(&listing.watch, flags + 4);
    struct muster_error error;
    if (flags_parse(&usage, flags, COUNT_OF(flags), argv, &error) != 0)
        return command_report_error(&error);
    listing.document = json_object();
    int status = list(&listing, argv, &error);
    buffer_free(&listing.parameters);
    buffer_free(&listing.text);
    json_decref(listing.document);
    return status == 0 ? EXIT_SUCCESS : command_report_error(&error);
}
