#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "worker/cli/dataset_flags.h"
#include "worker/cli/login.h"

struct rm_request {
    struct login login;
    struct dataset_flags flags;
    const char *all, *json;
    struct muster_removal removed;
};

/* Checks the command line, connects, and has the aggregator remove the datasets that it names.
 * Stores the counts in request->removed. */
static int remove_datasets(struct rm_request *request, char **operands, struct muster_error *error)
{
    if (request->all ? operands[0] != NULL : !operands[0] || operands[1])
        return FAIL(error, MUSTER_E_INVALID,
                    "name one dataset, as in `muster rm val`, or give --all");
    struct dataset_choice choice;
    TRY(dataset_flags_parse(&request->flags, &choice, error));
    muster_worker *reader;
    TRY(login_connect(&request->login, &reader, error));
    int status = muster_remove(reader, operands[0], choice.step, choice.generation,
                               &request->removed, error);
    muster_close(reader, MUSTER_DEFAULT_TIMEOUT, NULL);
    return status;
}

/* Prints how much was removed, and fails if the aggregator spared any matching dataset as still in
 * use. */
static int print_removed(const struct rm_request *request, struct muster_error *error)
{
    const struct muster_removal *removed = &request->removed;
    if (request->json)
        printf("{\"removed\": %" PRIu64 ", \"bytes\": %" PRIu64 ", \"spared\": %" PRIu64 "}\n",
               removed->datasets, removed->bytes, removed->spared);
    else
        printf("removed %" PRIu64 " dataset%s, with %.1f MiB of rows\n", removed->datasets,
               plural(removed->datasets), (double)removed->bytes / MIB);
    if (removed->spared)
        return FAIL(error, MUSTER_E_INCOMPLETE,
                    "spared %" PRIu64
                    " that ranks may yet add to, or whose metrics are still being "
                    "computed; try again later",
                    removed->spared);
    return 0;
}

int command_rm(char **argv)
{
    static const struct usage usage = {
        "rm [FLAGS] NAME | --all",
        "Removes a job's datasets of that name, rows and results alike, for good. It spares those\n"
        "that are not yet sealed or failed.",
        false,
    };
    struct rm_request request = {0};
    struct flag flags[4 + LOGIN_FLAGS] = {
        {"--step", "N", "only that step (every one)", &request.flags.step},
        {"--generation", "N", "only that generation (every one)", &request.flags.generation},
        {"--all", NULL, "whatever their names", &request.all},
        {"--json", NULL, "print the counts as JSON", &request.json},
    };
    login_describe_flags(&request.login, flags + 4);
    struct muster_error error;
    if (flags_parse(&usage, flags, COUNT_OF(flags), argv, &error) != 0 ||
        remove_datasets(&request, argv, &error) != 0 || print_removed(&request, &error) != 0)
        return command_report_error(&error);
    return EXIT_SUCCESS;
}
