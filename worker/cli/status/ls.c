#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/cli/dataset_flags.h"
#include "worker/cli/status/status.h"

struct ls_command {
    struct api_client client;
    struct dataset_flags flags;
    const char *state, *ranks;
    struct buffer parameters;
    json_t *document;
    struct buffer text;
};

/* Checks the operands and flags, and appends them to ls->parameters, the query string for the
 * API. */
static int build_query(struct ls_command *ls, char **operands, struct muster_error *error)
{
    if (operands[0] && operands[1])
        return FAIL(error, MUSTER_E_INVALID, "name at most one dataset, as in `muster ls val`");
    if (ls->ranks && (!operands[0] || ls->state))
        return FAIL(error, MUSTER_E_INVALID,
                    "--ranks needs a name and takes no --state, as in `muster ls val --ranks`");
    if (operands[0])
        TRY(text_check_name(operands[0], "a dataset's name", error));
    struct dataset_choice unused; /* the API takes the text, so this is only a check */
    TRY(dataset_flags_parse(&ls->flags, &unused, error));
    query_add_parameter(&ls->parameters, "name", operands[0]);
    query_add_parameter(&ls->parameters, "step", ls->flags.step);
    query_add_parameter(&ls->parameters, "generation", ls->flags.generation);
    query_add_parameter(&ls->parameters, "state", ls->state);
    return ls->parameters.failed ? FAIL_MEMORY(error) : 0;
}

/* Fetches the datasets that match the query, as the member "datasets" of `into`. */
static int fetch_datasets(struct ls_command *ls, json_t *into, struct muster_error *error)
{
    return api_client_fetch_list(&ls->client, "datasets", buffer_text(&ls->parameters), into,
                                 error);
}

/* Fetches the matching datasets into the JSON object `found`, and adds their job to the query's
 * parameters, so that an admin need not give --job. Fails unless exactly one job has any. */
static int add_job_parameter(struct ls_command *ls, json_t *found, struct muster_error *error)
{
    TRY(fetch_datasets(ls, found, error));
    const json_t *datasets = json_object_get(found, "datasets");
    const char *first = member_text(json_array_get(datasets, 0), "job");
    const char *last = member_text(json_array_get(datasets, json_array_size(datasets) - 1), "job");
    if (!*first)
        return FAIL(error, MUSTER_E_NOT_FOUND, "no job has such a dataset; see `muster ls`");
    if (strcmp(first, last) != 0)
        return FAIL(error, MUSTER_E_INVALID,
                    "jobs \"%s\" and \"%s\" both have such a dataset; give --job", first, last);
    query_add_parameter(&ls->parameters, "job", first);
    return 0;
}

/* For `muster ls --ranks`: fetches the newest matching dataset and its ranks into ls->document, and
 * appends to ls->text a table of each, followed by any error messages that they have. */
static int list_ranks(struct ls_command *ls, struct muster_error *error)
{
    struct api_client *client = &ls->client;
    if (!client->login.job && client->credentials.is_admin) {
        json_t *found = json_object();
        int status = add_job_parameter(ls, found, error);
        json_decref(found);
        TRY(status);
    }
    TRY(api_client_fetch_list(client, "ranks", buffer_text(&ls->parameters), ls->document, error));
    json_t *dataset_as_list = json_pack("[O]", json_object_get(ls->document, "dataset"));
    const json_t *ranks = json_object_get(ls->document, "ranks");
    format_datasets_table(&ls->text, dataset_as_list, 1);
    buffer_printf(&ls->text, "\n");
    if (json_array_size(ranks))
        format_ranks_table(&ls->text, ranks);
    else
        buffer_printf(&ls->text, "Its ranks were forgotten with its rows; see --keep.\n");
    format_problems(&ls->text, *member_text(json_array_get(dataset_as_list, 0), "problem")
                                   ? dataset_as_list
                                   : ranks);
    json_decref(dataset_as_list);
    return 0;
}

/* Fetches and prints the matching datasets, or with --ranks the ranks of one. */
static int run_ls(struct ls_command *ls, char **operands, struct muster_error *error)
{
    TRY(build_query(ls, operands, error));
    TRY(api_client_init(&ls->client, error));
    if (ls->ranks) {
        TRY(list_ranks(ls, error));
    } else {
        TRY(fetch_datasets(ls, ls->document, error));
        const json_t *datasets = json_object_get(ls->document, "datasets");
        format_datasets_table(&ls->text, datasets, SIZE_MAX);
        format_problems(&ls->text, datasets);
        if (!json_array_size(datasets) && (ls->parameters.size || ls->client.login.job))
            buffer_printf(&ls->text,
                          "None matches. With no name or flag, `muster ls` lists all.\n");
    }
    return api_client_print(&ls->client, ls->document, &ls->text, error);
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
    struct ls_command ls = {0};
    struct flag flags[4 + API_CLIENT_FLAGS] = {
        {"--step", "N", "only that step", &ls.flags.step},
        {"--generation", "N", "only that generation", &ls.flags.generation},
        {"--state", "STATE", "only open, scoring, sealed, failed or stored ones", &ls.state},
        {"--ranks", NULL, "each rank's part in the newest of that name", &ls.ranks},
    };
    api_client_describe_flags(&ls.client, flags + 4);
    struct muster_error error;
    if (flags_parse(&usage, flags, COUNT_OF(flags), argv, &error) != 0)
        return command_report_error(&error);
    ls.document = json_object();
    int status = run_ls(&ls, argv, &error);
    buffer_free(&ls.parameters);
    buffer_free(&ls.text);
    json_decref(ls.document);
    return status == 0 ? EXIT_SUCCESS : command_report_error(&error);
}
