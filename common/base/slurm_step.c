#include "common/base/slurm_step.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/process_stat.h"
#include "common/base/setting.h"

enum { MAX_ANCESTORS = 64 };

/* The start of a process's command line. Each word ends with a NUL. */
struct command {
    char words[4096];
    const char *end;
};

/* Reads a process's command line, which is empty if /proc does not show it. */
static void read_command(pid_t pid, struct command *out)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/cmdline", pid);
    *out = (struct command){.end = out->words};
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    ssize_t size = read(file, out->words, sizeof out->words - 2);
    out->end += size > 0 ? size : 0;
    close(file);
}

static const char *next_word(const char *word)
{
    return word + strlen(word) + 1;
}

static bool matches(const char *pattern, const char *text)
{
    return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

/* Whether the command is a shell or Python with no script, which therefore runs what it reads. */
static bool runs_its_input(const struct command *command)
{
    if (!matches("?(*/|-)@(?(a|ba|c|da|fi|k|tc|z)sh|python*([0-9.]))", command->words))
        return false;
    for (const char *word = next_word(command->words); word < command->end; word = next_word(word))
        if (matches("--@(rcfile|init-file)", word))
            word = next_word(word);
        else if (!matches("@(--*|-+([!cm]))", word))
            return false;
    return true;
}

/* Whether the process's input is a terminal. During `while ...; done <list` a shell's is not, but
 * its job control still shows: it ignores SIGTTOU. */
static bool is_interactive(pid_t pid)
{
    char path[32], input[32] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/0", pid);
    struct process_stat process;
    return (readlink(path, input, sizeof input - 1) > 0 && matches("/dev/pts/*", input)) ||
           (process_stat_read(pid, &process) && process.ignored_signals & 1U << (SIGTTOU - 1));
}

/* Whether the process runs commands that it reads from a terminal. */
static bool is_prompt(pid_t pid)
{
    struct command command;
    read_command(pid, &command);
    return runs_its_input(&command) && is_interactive(pid);
}

/* Whether this process, or an ancestor inside its step, is a prompt. */
static bool descends_from_prompt(void)
{
    pid_t pid = getpid();
    struct process_stat process;
    for (int i = 0; i < MAX_ANCESTORS && process_stat_read(pid, &process); i++) {
        if (strcmp(process.name, "slurmstepd") == 0)
            return false;
        if (is_prompt(pid))
            return true;
        pid = process.parent;
    }
    return false;
}

/* Whether the process is the interpreter of a batch script, which slurmd keeps under this name. */
static bool is_batch_script(pid_t pid)
{
    struct command command;
    read_command(pid, &command);
    for (const char *word = command.words; word < command.end; word = next_word(word))
        if (matches("*/job+([0-9])/slurm_script", word))
            return true;
    return false;
}

bool slurm_step_is_inherited(void)
{
    const char *rank = setting_variable("SLURM_PROCID");
    const char *task_text = setting_variable("SLURM_TASK_PID");
    int64_t task;
    if (!rank || strcmp(rank, "0") != 0 || !task_text ||
        setting_integer(task_text, "SLURM_TASK_PID", 1, INT32_MAX, &task, NULL) != 0)
        return false;
    /* SLURM_PTY_PORT alone proves nothing: every task has it, and so has a step that the prompt
     * starts. The task is no ancestor of a daemon, and in a container its pid is not seen. */
    return is_batch_script((pid_t)task) || (setting_variable("SLURM_PTY_PORT") &&
                                            (is_prompt((pid_t)task) || descends_from_prompt()));
}
