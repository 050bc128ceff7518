#include "server/cli/default_journal.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/directories.h"
#include "server/base/log.h"
#include "server/runtime/directory.h"
#include "server/runtime/listening.h"

#define NOTE_FILE "/last-start"
#define CURE "give --data-dir a directory for it, or --no-journal"

enum { MAX_JOURNALS_OF_PORT = 1024, MAX_CANDIDATES = 2 * MAX_JOURNALS_OF_PORT, SUFFIX_BYTES = 32 };

/* What tells one start from another, the least telling first. */
enum trait { PORT, NETWORK, LISTEN, HOST, ADDRESS_FILE, JOB, TRAITS };

/* Two aggregators that are alike in these cannot have the same port at once. */
enum { SAME_ENDPOINT = 1 << PORT | 1 << NETWORK | 1 << LISTEN | 1 << HOST };

struct start {
    char parent[PATH_MAX - SUFFIX_BYTES]; /* of all the user's journals */
    uint16_t port;
    char lines[TRAITS][2 * PATH_MAX]; /* of the note, each with its newline */
};

struct candidate {
    uint16_t port; /* these two make its name */
    int number;
    int likeness; /* a bit for each trait that its last start shared, or -1 if it had none */
    struct timespec changed;
};

/* Sets the start's `parent`: under `spill_dir` unless that is NULL, and else under XDG_STATE_HOME
 * or the home. */
static int find_parent(struct start *start, const char *spill_dir, struct muster_error *error)
{
    const char *state = getenv("XDG_STATE_HOME");
    char home[PATH_MAX];
    int size = sizeof start->parent;
    int length;
    if (spill_dir)
        length = snprintf(start->parent, size, "%s/muster-journals-%u", spill_dir, geteuid());
    else if (state && state[0] == '/') /* the XDG specification ignores any other */
        length = snprintf(start->parent, size, "%s/muster/journals", state);
    else if (directories_find_home(home))
        length = snprintf(start->parent, size, "%s/.local/state/muster/journals", home);
    else
        return FAIL(error, MUSTER_E_INVALID, "you have no home to keep a journal in; " CURE);
    if (length >= size)
        return FAIL(error, MUSTER_E_LIMIT, "the path of the journal is too long; " CURE);
    return 0;
}

static void describe_port(struct start *start, uint16_t port)
{
    snprintf(start->lines[PORT], sizeof start->lines[PORT], "port %u\n", port);
}

/* Fills in the lines that describe this start. What cannot be found out is left empty. */
static void describe_start(struct start *start, const struct host *host)
{
    char name[HOST_NAME_MAX + 1] = "";
    gethostname(name, sizeof name - 1);
    struct stat network = {0};
    stat("/proc/self/ns/net", &network);
    const char *file = host->address_file ? host->address_file : "";
    char directory[PATH_MAX];
    bool is_relative = *file && *file != '/' && getcwd(directory, sizeof directory);
    describe_port(start, start->port);
    size_t size = sizeof start->lines[0];
    snprintf(start->lines[NETWORK], size, "network-namespace %ju\n", (uintmax_t)network.st_ino);
    snprintf(start->lines[LISTEN], size, "listen %s\n", host->listen);
    snprintf(start->lines[HOST], size, "host %s\n", name);
    snprintf(start->lines[ADDRESS_FILE], size, "address-file %s%s%s\n",
             is_relative ? directory : "", is_relative ? "/" : "", file);
    snprintf(start->lines[JOB], size, "job %s\n", host->job ? host->job : "default");
}

/* Compares this start with the one that the journal of that port and number has noted. */
static struct candidate inspect_journal(const struct start *start, uint16_t port, int number)
{
    struct candidate candidate = {port, number, .likeness = -1};
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%u-%d", start->parent, port, number);
    struct stat status;
    if (stat(path, &status) != 0)
        return candidate;
    snprintf(path, sizeof path, "%s/%u-%d" NOTE_FILE, start->parent, port, number);
    FILE *note = fopen(path, "re");
    if (!note)
        return candidate;
    candidate = (struct candidate){port, number, .changed = status.st_mtim};
    for (char line[sizeof start->lines[0]]; fgets(line, sizeof line, note);)
        for (enum trait trait = 0; trait < TRAITS; trait++)
            candidate.likeness |= (strcmp(line, start->lines[trait]) == 0) << trait;
    fclose(note);
    return candidate;
}

/* Whether the journal's last start shared with this one all the traits of that mask. */
static bool is_alike(const struct candidate *candidate, int traits)
{
    return candidate->likeness >= 0 && (candidate->likeness & traits) == traits;
}

static bool is_later(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

/* For qsort: puts first the journal that should be tried first. */
static int compare_candidates(const void *first, const void *second)
{
    const struct candidate *a = first;
    const struct candidate *b = second;
    if (a->likeness != b->likeness)
        return b->likeness - a->likeness;
    int by_time = is_later(b->changed, a->changed) - is_later(a->changed, b->changed);
    return by_time ? by_time : a->number - b->number;
}

/* Lists the journals that this start may take, in the order in which to try them, and returns how
 * many. One of port 0 is among them if it was last served on this port, since only a successor on
 * that port can take over its workers. */
static size_t list_candidates(const struct start *start,
                              struct candidate out[static MAX_CANDIDATES])
{
    size_t count = 0;
    for (int number = 1; number <= MAX_JOURNALS_OF_PORT; number++) {
        out[count++] = inspect_journal(start, start->port, number);
        out[count] = inspect_journal(start, 0, number);
        count += start->port && is_alike(&out[count], 1 << PORT);
    }
    qsort(out, count, sizeof *out, compare_candidates);
    return count;
}

/* Notes this start in the journal at `directory`. A failure is only logged, since an aggregator
 * must start on a full disk, for `muster rm` to make room. */
static void write_note(const struct start *start, const char *directory)
{
    struct buffer text = {0};
    for (enum trait trait = 0; trait < TRAITS; trait++)
        buffer_printf(&text, "%s", start->lines[trait]);
    char path[PATH_MAX + SUFFIX_BYTES];
    snprintf(path, sizeof path, "%s" NOTE_FILE, directory);
    struct muster_error error;
    if (write_private_file(path, buffer_text(&text), true, &error) != 0)
        log_event(LOG_WARNING, "%s", error.message);
    buffer_free(&text);
}

/* Makes the directory at `path` if there is none, and fails unless it is fit for journals.
 * `is_in_spill_dir` says that the user chose its place, which other users may share. */
static int prepare_directory(const char *path, bool is_in_spill_dir, struct muster_error *error)
{
    struct muster_error unsynced;
    if (directories_make(path, &unsynced) != 0)
        log_event(LOG_WARNING, "%s", unsynced.message);
    struct stat status;
    const char *fault = NULL;
    if (access(path, W_OK | X_OK) != 0)
        fault = "cannot be written";
    else if (!is_in_spill_dir && directory_is_memory(path))
        fault = "is in memory (tmpfs)";
    else if (is_in_spill_dir && (lstat(path, &status) != 0 || status.st_uid != geteuid()))
        fault = "belongs to another user";
    if (!fault)
        return 0;
    return FAIL(error, MUSTER_E_SYSTEM, "cannot keep a journal in %s, which %s; " CURE, path,
                fault);
}

/* For a start on a new journal, before it is noted: logs which of the user's other journals changed
 * last, if there are any, since that may have the rows that the user expects. */
static void log_latest_other_journal(const struct start *start)
{
    DIR *parent = opendir(start->parent);
    if (!parent)
        return;
    char latest[NAME_MAX + 1] = "";
    struct timespec latest_change = {0};
    for (const struct dirent *entry; (entry = readdir(parent));) {
        char note[sizeof latest + sizeof NOTE_FILE];
        snprintf(note, sizeof note, "%s" NOTE_FILE, entry->d_name);
        struct stat status;
        if (faccessat(dirfd(parent), note, F_OK, 0) == 0 &&
            fstatat(dirfd(parent), entry->d_name, &status, 0) == 0 &&
            is_later(status.st_mtim, latest_change)) {
            latest_change = status.st_mtim;
            snprintf(latest, sizeof latest, "%s", entry->d_name);
        }
    }
    closedir(parent);
    if (*latest)
        log_event(LOG_INFO,
                  "this journal is new; the latest of your others is %s/%s, which --data-dir opens",
                  start->parent, latest);
}

int default_journal_start_service(struct host *host, struct service_config config,
                                  struct muster_error *error)
{
    struct start start;
    TRY(listening_first_port(host->listen, "--listen", &start.port, error));
    TRY(find_parent(&start, config.spill_dir, error));
    TRY(prepare_directory(start.parent, config.spill_dir != NULL, error));
    describe_start(&start, host);
    struct candidate candidates[MAX_CANDIDATES];
    size_t count = list_candidates(&start, candidates);

    host->storage.data_dir = config.data_dir = host->default_journal;
    int status = DIRECTORY_IN_USE;
    bool is_new = false;
    for (size_t i = 0; i < count && status == DIRECTORY_IN_USE; i++) {
        snprintf(host->default_journal, PATH_MAX, "%s/%u-%d", start.parent, candidates[i].port,
                 candidates[i].number);
        TRY(prepare_directory(config.data_dir, config.spill_dir != NULL, error));
        is_new = candidates[i].likeness < 0;
        status = service_start(&config, &host->service, error);
        /* If this one is in use, its aggregator has the same port, or had it and is still
         * stopping. Another journal would hide that one's rows from its successor. */
        if (is_alike(&candidates[i], SAME_ENDPOINT))
            break;
    }
    TRY(status);
    if (is_new)
        log_latest_other_journal(&start);
    TRY(listening_first_port(service_address(host->service), "--listen", &start.port, error));
    describe_port(&start, start.port);
    write_note(&start, config.data_dir);
    return 0;
}
