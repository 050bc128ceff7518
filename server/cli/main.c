#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/standard_descriptors.h"
#include "common/base/text.h"
#include "server/cli/cli.h"
#include "worker/cli/commands.h"

static const struct {
    const char *name;
    int (*run)(char **argv);
    const char *summary;
} commands[] = {
    {"serve", command_serve, "run an aggregator"},
    {"run", command_run, "run an aggregator for the life of a command"},
    {"ls", command_ls, "list datasets, and who each is waiting for"},
    {"stats", command_stats, "print totals, jobs and workers"},
    {"top", command_top, "watch an aggregator live"},
    {"eval", command_eval, "compute further metrics on a dataset"},
    {"export", command_export, "write a dataset's rows to files"},
    {"token", command_token, "print the token for a job"},
    {"rm", command_rm, "remove a job's datasets"},
    {"doctor", command_doctor, "check this machine's RDMA and GPUs, and an aggregator"},
    {"embedded", command_embedded, NULL},
};

static void print_help(FILE *out)
{
    fprintf(out, "Muster assembles the outputs of a distributed evaluation.\n\n"
                 "Usage: muster COMMAND [--help]\n       muster --version | --prefix\n\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (commands[i].summary)
            fprintf(out, "  %-8s %s\n", commands[i].name, commands[i].summary);
}

/* Prints the directory above the one that holds this program. libworker is installed under it. */
static int print_prefix(void)
{
    char program[PATH_MAX];
    if (!realpath("/proc/self/exe", program)) {
        perror("muster: cannot tell where it is installed: /proc/self/exe");
        return EXIT_FAILURE;
    }
    puts(dirname(dirname(program)));
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    standard_descriptors_reserve();
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    const char *name = argv[1];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(name, "--version") == 0) {
        puts("muster " MUSTER_VERSION);
        return EXIT_SUCCESS;
    }
    if (strcmp(name, "--prefix") == 0)
        return print_prefix();
    struct suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i].name) == 0)
            return commands[i].run(argv + 1);
        suggestion_offer(&suggestion, commands[i].name);
    }
    if (suggestion.best)
        text_print_line(stderr, "muster: there is no command \"%s\"; did you mean \"%s\"?", name,
                        suggestion.best);
    else
        text_print_line(stderr, "muster: there is no command \"%s\"; see `muster --help`", name);
    return EXIT_USAGE;
}
