#include "server/cli/other_hosts.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/base/setting.h"

enum { MAX_SCRIPTS = 64, MAX_TEXT_BYTES = 1 << 20 };

#define SEPARATORS " \t\r\n\\\"'`()[];|&<>="

/* A place in a shell or Python script. */
struct words {
    const char *at;
    char word[PATH_MAX];
    bool begins_string;  /* a quotation mark comes just before it */
    bool begins_command; /* a line's end or one of ;|& lies between it and the last word */
};

/* Moves to the next word that is not in a comment. Returns false at the end. */
static bool next_word(struct words *words)
{
    words->begins_string = words->begins_command = false;
    for (const char *at = words->at; *at;) {
        size_t size = *at == '#' ? strcspn(at, "\n") : strcspn(at, SEPARATORS);
        if (size && *at != '#' && *at != ',') {
            snprintf(words->word, sizeof words->word, "%.*s", (int)size, at);
            words->at = at + size;
            return true;
        }
        words->begins_string = *at == '"' || *at == '\'';
        words->begins_command |= strchr("\n;|&", *at) != NULL;
        bool line_goes_on = strchr("\\,", *at) && at[1] == '\n';
        at += *at == '#' ? size : 1U + line_goes_on;
    }
    return false;
}

/* Whether `text` matches a pattern of the shell, which may have choices such as @(a|b). */
static bool matches(const char *text, const char *pattern)
{
    return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

/* Returns the text of a small regular file, for the caller to free, or else NULL. A pipe is never
 * opened, since what it holds is the command's. */
static char *read_text(const char *path)
{
    struct stat facts;
    if (stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size > MAX_TEXT_BYTES)
        return NULL;
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    char *text = malloc((size_t)facts.st_size + 1);
    if (text)
        text[fread(text, 1, (size_t)facts.st_size, file)] = '\0';
    fclose(file);
    return text;
}

static bool is_program(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) && access(path, X_OK) == 0;
}

/* Writes to `path` the file that a shell would run for `name`. Returns false if there is none. */
static bool find_program(const char *name, char path[static PATH_MAX])
{
    if (strchr(name, '/'))
        return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && is_program(path);
    for (const char *at = getenv("PATH"); at && *at; at += strspn(at, ":")) {
        int size = (int)strcspn(at, ":");
        if (snprintf(path, PATH_MAX, "%.*s/%s", size, at, name) < PATH_MAX && is_program(path))
            return true;
        at += size;
    }
    return false;
}

/* Whether a host's name, which may be followed by a domain or a count of slots, is `own`. */
static bool is_named(const char *host, const char *own)
{
    size_t size = strcspn(host, ".:, \t\r\n");
    return own && size == strcspn(own, ".") && strncmp(host, own, size) == 0;
}

/* Whether a list of hosts, with commas or one on each line, has any but this one. */
static bool lists_other_host(const char *list)
{
    char own[HOST_NAME_MAX + 1] = "";
    gethostname(own, sizeof own);
    for (const char *at = list; *(at += strspn(at, ", \t\r\n"));) {
        if (*at != '#' && !is_named(at, own) && !is_named(at, getenv("SLURMD_NODENAME")) &&
            !is_named(at, "localhost") && !is_named(at, "127"))
            return true;
        at += strcspn(at, *at == '#' ? "\n" : ",\n");
    }
    return false;
}

/* As lists_other_host, for a file. One that the script has yet to write counts as such a list. */
static bool file_lists_other_host(const char *path)
{
    char *text = read_text(path);
    bool found = !text || lists_other_host(text);
    free(text);
    return found;
}

/* Whether this process is in a Slurm allocation that has a node other than this host. */
static bool slurm_gave_other_host(void)
{
    const char *nodes = setting_variable("SLURM_JOB_NODELIST");
    return setting_variable("SLURM_JOB_NODELIST_HET_GROUP_1") || (nodes && lists_other_host(nodes));
}

/* Whether the hosts that mpirun takes when its flags name none include another. */
static bool mpi_defaults_to_other_host(void)
{
    static const char *const host_files[] = {
        "PBS_NODEFILE",    "LSB_DJOB_HOSTFILE",     "PE_HOSTFILE",
        "HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE", "OMPI_MCA_orte_default_hostfile",
    };
    for (size_t i = 0; i < COUNT_OF(host_files); i++)
        if (setting_variable(host_files[i]) && file_lists_other_host(getenv(host_files[i])))
            return true;
    return slurm_gave_other_host();
}

/* Whether the mpirun that `words` has just read starts a rank on another host. Its flags end at the
 * first program that cannot be a flag's value, as the "ssh" of "--mca plm_rsh_agent ssh" is. */
static bool mpirun_uses_other_host(struct words words)
{
    bool has_hosts = false;
    for (int values = 0; next_word(&words) && !words.begins_command;) {
        char path[PATH_MAX];
        if (matches(words.word, "?(-)-@(H|host|hosts)")) {
            if (next_word(&words) && lists_other_host(words.word))
                return true;
            has_hosts = true;
        } else if (matches(words.word, "?(-)-@(f|hostfile|machinefile|default-hostfile)")) {
            if (next_word(&words) && file_lists_other_host(words.word))
                return true;
            has_hosts = true;
        } else if (matches(words.word, "@(-*|$)")) {
            values = matches(words.word, "*@(mca|env)") ? 2 : 1;
        } else if (values-- <= 0 && find_program(words.word, path)) {
            break;
        }
    }
    return !has_hosts && mpi_defaults_to_other_host();
}

/* Whether the word that `words` has just read is a launcher that starts a rank on another host. */
static bool is_launcher_for_other_host(const struct words *words)
{
    char path[PATH_MAX];
    const char *name = basename(words->word);
    if (matches(name, "@(mpirun|mpiexec|mpirun_rsh|orterun|prterun)?(.hydra|.mpich|.openmpi)"))
        return mpirun_uses_other_host(*words);
    if (strcmp(name, "srun") != 0)
        return false;
    /* With no allocation, srun makes one. A script may also have it for machines other than this.
     */
    return setting_variable("SLURM_JOB_NODELIST") ? slurm_gave_other_host()
                                                  : find_program(words->word, path);
}

/* The scripts that have been named so far, each as its real path. */
struct scripts {
    char *paths[MAX_SCRIPTS];
    size_t count;
};

/* Adds a file that exists and is not there yet. */
static void add_script(struct scripts *scripts, const char *name)
{
    char *path = scripts->count < MAX_SCRIPTS ? realpath(name, NULL) : NULL;
    bool is_new = path != NULL;
    for (size_t i = 0; is_new && i < scripts->count; i++)
        is_new = strcmp(scripts->paths[i], path) != 0;
    if (is_new)
        scripts->paths[scripts->count++] = path;
    else
        free(path);
}

static bool has_script_suffix(const char *name)
{
    return matches(name, "*.@(sh|bash|sbatch|slurm|py)");
}

/* Whether `text`, which is from the file `path`, has a launcher for other hosts. Adds to `scripts`
 * those that it names. In Python only a string's first word counts, which leaves out most prose. */
static bool search_text(const char *text, const char *path, struct scripts *scripts)
{
    const char *python = strstr(text, "python");
    bool is_python =
        matches(path, "*.py") || (*text == '#' && python && python < strchrnul(text, '\n'));
    for (struct words words = {text}; next_word(&words);) {
        if (is_python && !words.begins_string)
            continue;
        if (is_launcher_for_other_host(&words))
            return true;
        if (has_script_suffix(words.word)) {
            char beside[2 * PATH_MAX]; /* for such as "$here/ranks.sh" */
            snprintf(beside, sizeof beside, "%.*s%s", (int)(basename(path) - path), path,
                     basename(words.word));
            add_script(scripts, access(words.word, F_OK) == 0 ? words.word : beside);
        }
    }
    return false;
}

/* Adds the arguments that a shell or Python would run: not those that are only data. */
static void add_scripts_of_command(char *const *command, struct scripts *scripts)
{
    for (size_t i = 0; command[i]; i++) {
        char path[PATH_MAX];
        if (find_program(command[i], path))
            add_script(scripts, path);
        if (has_script_suffix(command[i]) ||
            (i && matches(basename(command[i - 1]), "?(ba|da|z)sh")))
            add_script(scripts, command[i]);
    }
}

bool command_uses_other_hosts(char *const *command)
{
    struct scripts scripts = {0};
    add_scripts_of_command(command, &scripts);
    struct buffer line = {0};
    for (size_t i = 0; command[i]; i++)
        buffer_printf(&line, " %s", command[i]);
    bool found = search_text(buffer_text(&line), "", &scripts);
    buffer_free(&line);
    for (size_t i = 0; !found && i < scripts.count; i++) {
        char *text = read_text(scripts.paths[i]);
        found = text && search_text(text, scripts.paths[i], &scripts);
        free(text);
    }
    while (scripts.count)
        free(scripts.paths[--scripts.count]);
    return found;
}
