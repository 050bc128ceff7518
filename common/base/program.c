#include "common/base/program.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "common/base/launcher.h"
#include "common/base/process_stat.h"

enum { MAX_DEPTH = 64, MAX_DIFFERENCES = 8, MAX_LOOKS = 10, LOOK_PAUSE_MS = 10 };

/* Two processes are told apart by the first of these in which they differ. A short secret can be
 * guessed from its hash, so a description has one only if nothing else sets a sibling apart. */
enum level { SCRIPT, ARGUMENTS, VARIABLES, SECRETS, LEVELS };

struct process {
    pid_t pid;
    uint32_t executable;         /* a hash of its path */
    uint32_t command_line;       /* a hash of all of it */
    bool is_of_multiprocessing;  /* which has given it a command line of its own */
    struct buffer facts[LEVELS]; /* of words */
};

/* Mixes a text into a hash. The result is a word of the kind PROGRAM_FACT. */
static uint32_t hash_text(uint64_t hash, const char *text)
{
    do {
        hash = (hash + (uint8_t)*text + 1) * UINT64_C(0x9e3779b97f4a7c15);
        hash ^= hash >> 29;
    } while (*text++);
    return (uint32_t)(hash >> 34) * PROGRAM_WORD_KINDS;
}

static void add_word(struct buffer *words, uint32_t word)
{
    buffer_append(words, &word, sizeof word);
}

static struct program view_words(const struct buffer *words)
{
    return (struct program){(const uint32_t *)words->data, words->size / sizeof(uint32_t)};
}

static bool has_word(struct program program, uint32_t word)
{
    for (size_t i = 0; i < program.count; i++)
        if (program.words[i] == word)
            return true;
    return false;
}

static uint32_t hash_executable(pid_t pid)
{
    char path[PATH_MAX];
    return hash_text(0, process_read_link(pid, "exe", path));
}

/* Whether an entry of the environment is named like a secret, or has a URL with a login. */
static bool may_be_secret(const char *entry)
{
    static const char *const endings[] = {
        "PASSWORD=", "PASSWD=", "PASS=",  "PASSPHRASE=", "_PWD=",
        "SECRET=",   "KEY=",    "TOKEN=", "AUTH=",       "CREDENTIALS="};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (strcasestr(entry, endings[i]))
            return true;
    const char *url = strstr(entry, "://");
    return url && strchr(url, '@');
}

/* Reads a process's facts. It has no ARGUMENTS if it has exited, or is hidden. */
static struct process read_process(pid_t pid)
{
    char path[PATH_MAX];
    struct process process = {pid, hash_text(0, process_read_link(pid, "exe", path))};
    bool lacks_script = strncmp(basename(path), "python", strlen("python")) == 0;
    uint32_t script = process.executable;
    struct buffer texts = process_read_texts(pid, "cmdline");
    uint64_t position = 0;
    FOR_EACH_TEXT (word, &texts) {
        if (lacks_script && position > 0 && word[0] != '-') {
            script = hash_text(script, word);
            process.is_of_multiprocessing = strstr(word, "from multiprocessing.") == word;
            lacks_script = false;
        }
        add_word(&process.facts[ARGUMENTS], hash_text(++position << 32, word));
        process.command_line = hash_text(process.command_line, word);
    }
    add_word(&process.facts[SCRIPT], script);
    buffer_free(&texts);
    texts = process_read_texts(pid, "environ");
    FOR_EACH_TEXT (entry, &texts)
        if (!strstr(entry, "_VISIBLE_DEVICES=")) /* those depend on the rank */
            add_word(&process.facts[may_be_secret(entry) ? SECRETS : VARIABLES],
                     hash_text(1, entry));
    buffer_free(&texts);
    return process;
}

static void free_process(struct process *process)
{
    for (enum level level = 0; level < LEVELS; level++)
        buffer_free(&process->facts[level]);
}

/* The process's parent, or 0. */
static pid_t find_parent(pid_t pid)
{
    struct process_stat stat;
    return process_stat_read(pid, &stat) ? stat.parent : 0;
}

/* Whether `pid` is `ancestor`, or descends from it. */
static bool descends_from(pid_t pid, pid_t ancestor)
{
    for (int i = 0; i < MAX_DEPTH && pid && pid != ancestor; i++)
        pid = find_parent(pid);
    return pid == ancestor;
}

/* Whether the process is in the middle of an exec of that executable, and so shows no arguments or
 * variables yet. */
static bool is_loading(pid_t pid, uint32_t executable)
{
    if (hash_executable(pid) != executable)
        return false;
    struct buffer texts = process_read_texts(pid, "cmdline");
    bool is_empty = texts.size == 0;
    buffer_free(&texts);
    return is_empty;
}

/* Reads the siblings of `own`, which has that rank, into a buffer of struct process. Sets `*script`
 * to the furthest of its ancestors that have the rank, if any has, and `*is_early` if one that may
 * be a sibling cannot be read yet. */
static struct buffer read_siblings(pid_t own, int32_t rank, int32_t world_size, pid_t *script,
                                   bool *is_early)
{
    uint32_t executable = hash_executable(own);
    struct buffer siblings = {0};
    struct buffer variables = process_read_texts(own, "environ");
    DIR *directory = opendir("/proc");
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        bool shares_rank = pid && launcher_shares_rank(pid, &variables, rank, world_size);
        *is_early |= pid && !shares_rank && is_loading(pid, executable);
        if (!shares_rank || descends_from(pid, own))
            continue;
        if (!descends_from(own, pid)) {
            struct process *sibling = buffer_extend(&siblings, sizeof *sibling);
            if (sibling)
                *sibling = read_process(pid);
        } else if (descends_from(*script, pid)) {
            *script = pid;
        }
    }
    if (directory)
        closedir(directory);
    buffer_free(&variables);
    return siblings;
}

/* Whether this process's standard input is the very open file that `pid` has. A lock on it then
 * shows there too. kcmp would say so, but containers refuse that call. */
static bool shares_input_with(pid_t pid)
{
    /* The kernel merges locks that touch, so each thread leaves a gap. */
    struct flock lock = {.l_type = F_RDLCK, .l_start = 2 * syscall(SYS_gettid), .l_len = 1};
    if (fcntl(STDIN_FILENO, F_OFD_SETLK, &lock) != 0)
        return false;
    struct buffer info = process_read_texts(pid, "fdinfo/0");
    char range[48];
    snprintf(range, sizeof range, " %ld %ld\n", (long)lock.l_start, (long)lock.l_start);
    bool shares = strstr(buffer_text(&info), range) != NULL;
    buffer_free(&info);
    lock.l_type = F_UNLCK;
    fcntl(STDIN_FILENO, F_OFD_SETLK, &lock);
    return shares;
}

/* Whether the process, which is this one or its parent, was given /dev/null only to read, as by `&`
 * or xargs, and did not inherit it from its script. If that cannot be seen, it counts as given. */
static bool is_in_background(pid_t pid, pid_t script)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%d/fd/0", pid);
    struct stat link; /* whose mode is the descriptor's */
    return lstat(path, &link) == 0 && !(link.st_mode & S_IWUSR) &&
           strcmp(process_read_link(pid, "fd/0", path), "/dev/null") == 0 &&
           !shares_input_with(script);
}

static bool have_same_script(const struct process *a, const struct process *b)
{
    struct program script = view_words(&a->facts[SCRIPT]);
    return script.count && has_word(view_words(&b->facts[SCRIPT]), script.words[0]);
}

/* Whether the sibling is like an ancestor of `own`, as a subshell is, and is not running its
 * script. It may then yet start that, with any arguments. */
static bool may_start_look_alike(const struct process *sibling, const struct process *own,
                                 const struct process *siblings, size_t count)
{
    if (sibling->executable == own->executable)
        return false;
    for (size_t i = 0; i < count; i++)
        if (have_same_script(&siblings[i], own) && descends_from(siblings[i].pid, sibling->pid))
            return false;
    pid_t pid = own->pid;
    for (int i = 0; i < MAX_DEPTH && (pid = find_parent(pid)); i++)
        if (hash_executable(pid) == sibling->executable)
            return true;
    return false;
}

/* Appends the first few of `facts` that `others` lacks, as words of that kind. */
static void add_lacking(struct buffer *out, const struct buffer *facts, const struct buffer *others,
                        enum program_word kind)
{
    struct program view = view_words(facts);
    struct program other = view_words(others);
    for (size_t i = 0, added = 0; i < view.count && added < MAX_DIFFERENCES; i++) {
        if (i < other.count && other.words[i] == view.words[i]) /* saves a search for each */
            continue;
        if (!has_word(other, view.words[i])) {
            add_word(out, view.words[i] + kind);
            added++;
        }
    }
}

/* Ends the differences that begin at the offset `start`. Drops them if an earlier sibling had the
 * same, as the forked children of one do. */
static void end_sibling(struct buffer *out, size_t start)
{
    struct program all = view_words(out);
    uint32_t end = PROGRAM_SIBLING_END;
    for (size_t i = start / sizeof end; i < all.count; i++)
        end += all.words[i] * PROGRAM_WORD_KINDS;
    if (out->size == start || has_word(all, end))
        out->size = start;
    else
        add_word(out, end);
}

/* Appends the differences of `own` from its siblings. Returns false, with nothing appended, if a
 * sibling may be about to start a process like it, unless this `is_last_look`. */
static bool add_differences(struct buffer *out, const struct process *own, int32_t rank,
                            int32_t world_size, bool is_last_look)
{
    pid_t script = find_parent(own->pid);
    bool is_early = false;
    struct buffer list = read_siblings(own->pid, rank, world_size, &script, &is_early);
    struct process *siblings = (struct process *)list.data;
    size_t count = list.size / sizeof *siblings;
    bool awaits_look_alike = false;
    for (size_t i = 0; i < count; i++) {
        const struct process *sibling = &siblings[i];
        if (!sibling->facts[ARGUMENTS].size || !sibling->facts[VARIABLES].size) {
            is_early = true;
            continue;
        }
        size_t start = out->size;
        for (enum level level = 0; level < LEVELS && out->size == start; level++) {
            /* Beside a `tee` or a `sleep`, the ranks are free to run different scripts. */
            if (sibling->executable == own->executable)
                add_lacking(out, &own->facts[level], &sibling->facts[level], PROGRAM_OWN_FACT);
            add_lacking(out, &sibling->facts[level], &own->facts[level], PROGRAM_THEIR_FACT);
        }
        end_sibling(out, start);
        awaits_look_alike |= may_start_look_alike(sibling, own, siblings, count);
    }
    for (size_t i = 0; i < count; i++)
        free_process(&siblings[i]);
    buffer_free(&list);
    if (!is_last_look && (is_early || awaits_look_alike)) {
        out->size = 0;
        return false;
    }
    if (awaits_look_alike && is_in_background(own->pid, script)) { /* any argument may differ */
        add_word(out, own->command_line + PROGRAM_OWN_FACT);
        add_word(out, PROGRAM_SIBLING_END);
    }
    return true;
}

struct program program_describe(int32_t rank, int32_t world_size,
                                uint32_t words[static MAX_PROGRAM_WORDS])
{
    struct process own = read_process(getpid());
    for (int i = 0; i < MAX_DEPTH && own.is_of_multiprocessing; i++) {
        free_process(&own);
        own = read_process(find_parent(own.pid));
    }
    struct buffer out = {0};
    /* A shell that has just forked is about to run its command, so it is worth another look. */
    for (int look = 1; !add_differences(&out, &own, rank, world_size, look == MAX_LOOKS); look++)
        nanosleep(&(struct timespec){.tv_nsec = LOOK_PAUSE_MS * 1000000L}, NULL);
    add_word(&out, own.command_line);
    for (enum level level = 0; level < SECRETS; level++)
        buffer_append(&out, own.facts[level].data, own.facts[level].size);
    /* The facts are cut first, and a fact that is missed can only keep two processes apart. */
    size_t count = own.facts[ARGUMENTS].size ? MIN(view_words(&out).count, MAX_PROGRAM_WORDS) : 0;
    if (count)
        memcpy(words, out.data, count * sizeof *words);
    buffer_free(&out);
    free_process(&own);
    return (struct program){words, count};
}

/* Whether the differences of `own` from one of its siblings rule out that `other` is its program.
 */
static bool rules_out(struct program own, struct program other)
{
    bool needs_match = false;
    bool has_match = false;
    for (size_t i = 0; i < own.count; i++) {
        enum program_word kind = own.words[i] % PROGRAM_WORD_KINDS;
        uint32_t fact = own.words[i] - kind;
        if (kind == PROGRAM_OWN_FACT) {
            needs_match = true;
            has_match |= has_word(other, fact) || has_word(other, own.words[i]);
        } else if (kind == PROGRAM_THEIR_FACT && has_word(other, fact)) {
            return true;
        } else if (kind == PROGRAM_SIBLING_END) {
            if (needs_match && !has_match)
                return true;
            needs_match = has_match = false;
        }
    }
    return false;
}

bool programs_differ(struct program a, struct program b)
{
    return a.count && b.count && (rules_out(a, b) || rules_out(b, a));
}

bool program_has_look_alike(struct program program)
{
    for (size_t i = 0; i < program.count; i++)
        if (program.words[i] % PROGRAM_WORD_KINDS == PROGRAM_OWN_FACT)
            return true;
    return false;
}
