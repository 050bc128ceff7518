#include "common/base/slurm_step.h"

#include <fnmatch.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/process_stat.h"
#include "common/base/setting.h"

enum { MAX_ANCESTORS = 64 };

static const char *next_word(const char *word)
{
    return word + strlen(word) + 1;
}

static bool matches(const char *pattern, const char *text)
{
    return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

/* Whether the command is a shell or Python with no script, which therefore runs what it reads. */
static bool runs_its_input(const struct buffer *command)
{
    const char *name = (const char *)command->data;
    if (!name || !matches("?(*/|-)@(?(a|ba|c|da|fi|k|tc|z)sh|python*([0-9.]))", name))
        return false;
    const char *end = name + command->size;
    for (const char *word = next_word(name); word < end; word = next_word(word))
        if (matches("--@(rcfile|init-file)", word) && next_word(word) < end)
            word = next_word(word);
        else if (!matches("@(--*|-+([!cm]))", word))
            return false;
    return true;
}

/* Whether the process's input is a terminal. During `while ...; done <list` a shell's is not, but
 * its job control still shows: it ignores SIGTTOU. */
static bool is_interactive(pid_t pid)
{
    char input[PATH_MAX];
    struct process_stat process;
    return matches("/dev/pts/*", process_read_link(pid, "fd/0", input)) ||
           (process_stat_read(pid, &process) && process.ignored_signals & 1U << (SIGTTOU - 1));
}

/* Whether the process runs commands that it reads from a terminal. */
static bool is_prompt(pid_t pid)
{
    struct buffer command = process_read_texts(pid, "cmdline");
    bool reads_commands = runs_its_input(&command);
    buffer_free(&command);
    return reads_commands && is_interactive(pid);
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
    struct buffer command = process_read_texts(pid, "cmdline");
    bool has_script = false;
    FOR_EACH_TEXT (word, &command)
        has_script |= matches("*/job+([0-9])/slurm_script", word);
    buffer_free(&command);
    return has_script;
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
