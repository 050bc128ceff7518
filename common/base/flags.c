#include "common/base/flags.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/text.h"

/* Prints a command's usage, description and flags to standard output. */
static void print_help(const struct usage *usage, const struct flag *flags, size_t count)
{
    printf("Usage: muster %s\n\n%s\n\n", usage->synopsis, usage->description);
    for (size_t i = 0; i < count; i++) {
        const char *placeholder = flags[i].placeholder ? flags[i].placeholder : "";
        printf("  %s %-*s %s\n", flags[i].name, 24 - (int)strlen(flags[i].name), placeholder,
               flags[i].help);
    }
}

/* Parses "--name value", "--name=value" or "-n4" at the front of the arguments `*rest`, stores the
 * value in the variable that the matching one of `flags` points to, and advances `*rest`. Fails for
 * an unknown or misused flag. */
static int parse_next_flag(const struct flag *flags, size_t count, char ***rest,
                           struct muster_error *error)
{
    const char *word = *(*rest)++;
    char name[64];
    size_t name_size = word[1] == '-' ? strcspn(word, "=") : 2;
    snprintf(name, sizeof name, "%.*s", (int)name_size, word);
    const char *attached = word[name_size] ? word + name_size + (word[name_size] == '=') : NULL;

    struct suggestion suggestion = {.typed = name};
    for (const struct flag *flag = flags; flag < flags + count; flag++) {
        suggestion_offer(&suggestion, flag->name);
        if (strcmp(flag->name, name) != 0)
            continue;
        if (!flag->placeholder && attached)
            return FAIL(error, MUSTER_E_INVALID, "%s takes no value", name);
        if (flag->placeholder && !attached && (!**rest || strncmp(**rest, "--", 2) == 0))
            return FAIL(error, MUSTER_E_INVALID, "%s needs a value: %s", name, flag->placeholder);
        if (flag->is_list && *flag->value)
            return FAIL(error, MUSTER_E_INVALID, "%s is given twice; give it once, with commas",
                        name);
        if (flag->placeholder)
            *flag->value = attached ? attached : *(*rest)++;
        else
            *flag->value = flag->name;
        return 0;
    }
    if (suggestion.best && word[1] == '-')
        return FAIL(error, MUSTER_E_INVALID, "there is no flag %s; did you mean %s?", name,
                    suggestion.best);
    return FAIL(error, MUSTER_E_INVALID, "there is no flag %s; see --help", name);
}

int flags_parse(const struct usage *usage, const struct flag *flags, size_t count, char **argv,
                struct muster_error *error)
{
    char **rest = argv + 1;
    for (bool in_flags = true; *rest;) {
        if (!in_flags || (*rest)[0] != '-' || !(*rest)[1]) {
            *argv++ = *rest++;
            in_flags &= !usage->takes_command;
        } else if (strcmp(*rest, "--") == 0) {
            rest++;
            in_flags = false;
        } else if (strcmp(*rest, "--help") == 0 || strcmp(*rest, "-h") == 0) {
            print_help(usage, flags, count);
            exit(EXIT_SUCCESS);
        } else {
            TRY(parse_next_flag(flags, count, &rest, error));
        }
    }
    *argv = NULL;
    return 0;
}

int command_exit_status(const struct muster_error *error)
{
    return error->code == MUSTER_E_INVALID ? EXIT_USAGE : EXIT_FAILURE;
}

int command_report_error(const struct muster_error *error)
{
    text_print_line(stderr, "muster: %s", error->message);
    return command_exit_status(error);
}
