#include "worker/cli/export/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/text.h"

/* Fails with "cannot write to" the destination, and the reason that errno gives. */
static int fail_cannot_write(const struct destination *destination, struct muster_error *error)
{
    if (errno == ENOENT)
        return FAIL(error, MUSTER_E_INVALID, "cannot write to %s; make its directory first",
                    destination->shown);
    return FAIL_ERRNO(error, "cannot write to %s", destination->shown);
}

static bool begins_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Whether the path is an alias of an open descriptor, as /dev/stdout is. It may lead to a file that
 * the shell is appending to, which must not be replaced. */
static bool names_a_descriptor(const char *path)
{
    return begins_with(path, "/dev/std") || begins_with(path, "/dev/fd/") ||
           begins_with(path, "/proc/self/fd/");
}

/* Whether the standard output is closed or read-only, and `path` is "-" or an alias of it. An alias
 * would open anew the /dev/null that stands in for a closed one. */
static bool names_closed_stdout(const char *path)
{
    struct stat named;
    struct stat output;
    return (fcntl(STDOUT_FILENO, F_GETFL) & O_ACCMODE) == O_RDONLY &&
           (strcmp(path, "-") == 0 ||
            (names_a_descriptor(path) && stat(path, &named) == 0 &&
             fstat(STDOUT_FILENO, &output) == 0 && named.st_dev == output.st_dev &&
             named.st_ino == output.st_ino));
}

/* Opens the directory that `path` leads to, and chooses the hidden name under which the export is
 * written until it is finished. */
static int locate_draft(struct destination *destination, const char *path,
                        struct muster_error *error)
{
    if (strlen(path) >= PATH_MAX)
        return FAIL(error, MUSTER_E_INVALID, "the path is longer than %d bytes", PATH_MAX - 1);
    if (draft_locate(&destination->draft, path) == 0)
        return 0;
    if (errno == ENAMETOOLONG)
        return FAIL(error, MUSTER_E_INVALID, "a file's name may have %d bytes", NAME_MAX);
    return fail_cannot_write(destination, error);
}

/* Creates and opens the hidden file that a single-file export is written to until it is
 * finished. */
static int make_draft_file(struct destination *destination, struct muster_error *error)
{
    destination->file = draft_create_file(&destination->draft);
    return destination->file >= 0 ? 0 : fail_cannot_write(destination, error);
}

/* Creates and opens the hidden directory that a multi-file export is written to until it is
 * finished. Fails if the destination exists and cannot safely be replaced. */
static int make_draft_directory(struct destination *destination, struct muster_error *error)
{
    struct draft *draft = &destination->draft;
    TRY(parts_check_replaceable(draft->parent, draft->name, destination->shown, error));
    if (mkdirat(draft->parent, draft->hidden_name, 0777) != 0)
        return fail_cannot_write(destination, error);
    draft->has_hidden_name = true;
    destination->parts =
        openat(draft->parent, draft->hidden_name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (destination->parts < 0)
        return fail_cannot_write(destination, error);
    draft_copy_permissions(draft, destination->parts, 07777);
    return 0;
}

/* Sets destination->shown, by which messages name the destination: the path with its control
 * characters escaped, or "the standard output" for "-". */
static void set_shown_path(struct destination *destination, const char *path)
{
    struct buffer shown = {0};
    text_escape(&shown, path, strlen(path), SIZE_MAX);
    snprintf(destination->shown, sizeof destination->shown, "%s",
             strcmp(path, "-") == 0 ? "the standard output" : buffer_text(&shown));
    buffer_free(&shown);
}

int destination_open(struct destination *destination, const char *path, const char *part_suffix,
                     struct muster_error *error)
{
    set_shown_path(destination, path);
    const char *shown = destination->shown;
    if (!*path || strstr(path, "://"))
        return FAIL(error, MUSTER_E_INVALID,
                    "cannot write to \"%s\"; give the path of a file, or - and a pipe", shown);
    if (names_closed_stdout(path))
        return FAIL(error, MUSTER_E_SYSTEM,
                    "cannot write to the standard output, which is closed; name a file");
    struct stat old;
    bool is_stdout = strcmp(path, "-") == 0;
    bool exists = !is_stdout && stat(path, &old) == 0;
    bool is_directory = exists && S_ISDIR(old.st_mode);
    if (part_suffix && (is_stdout || (exists && !is_directory)))
        return FAIL(error, MUSTER_E_INVALID, "parts go in a directory, which %s is not", shown);
    if (!part_suffix && (is_directory || path[strlen(path) - 1] == '/'))
        return FAIL(error, MUSTER_E_INVALID,
                    "%s is a directory; name a file, or give --part-rows or --part-size", shown);

    if (!part_suffix &&
        (is_stdout || names_a_descriptor(path) || (exists && !S_ISREG(old.st_mode)))) {
        destination->kind = TO_STREAM;
        destination->file = is_stdout ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)
                                      : open(path, O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC);
        return destination->file >= 0 ? 0 : FAIL_ERRNO(error, "cannot write to %s", shown);
    }
    TRY(locate_draft(destination, path, error));
    pthread_mutex_lock(&destination->lock);
    destination->kind = part_suffix ? TO_PARTS : TO_FILE;
    destination->suffix = part_suffix;
    int status = part_suffix ? make_draft_directory(destination, error)
                             : make_draft_file(destination, error);
    pthread_mutex_unlock(&destination->lock);
    return status;
}

/* Creates and opens the next file of a multi-file export, such as part-00003.csv, in the hidden
 * directory that holds the export until it is finished. */
static int create_next_part(struct destination *destination, struct muster_error *error)
{
    if (destination->files == MAX_PARTS)
        return FAIL(error, MUSTER_E_LIMIT, "an export may have %d parts; make them larger",
                    MAX_PARTS);
    char name[64];
    snprintf(name, sizeof name, "part-%05" PRId64 ".%s", destination->files, destination->suffix);
    pthread_mutex_lock(&destination->lock);
    destination->file =
        openat(destination->parts, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    int status = destination->file >= 0 ? 0 : fail_cannot_write(destination, error);
    pthread_mutex_unlock(&destination->lock);
    return status;
}

int destination_begin_file(struct destination *destination, struct output *out,
                           struct muster_error *error)
{
    if (destination->kind == TO_PARTS)
        TRY(create_next_part(destination, error));
    destination->files++;
    *out = (struct output){.descriptor = destination->file,
                           .name = destination->shown,
                           .can_seek = destination->kind != TO_STREAM,
                           .is_terminal = isatty(destination->file)};
    return 0;
}

int destination_end_file(struct destination *destination, struct muster_error *error)
{
    if (destination->kind != TO_STREAM && fsync(destination->file) != 0)
        return fail_cannot_write(destination, error);
    if (destination->kind == TO_FILE)
        return 0; /* an unnamed draft would vanish if it were closed */
    int status = close(destination->file) == 0 ? 0 : fail_cannot_write(destination, error);
    destination->file = -1;
    return status;
}

/* Gives a finished single-file export its final name, replacing what was there. */
static int publish_file(struct destination *destination, struct muster_error *error)
{
    if (draft_publish_file(&destination->draft, destination->file) != 0)
        return fail_cannot_write(destination, error);
    return 0;
}

/* Syncs the hidden directory of a finished multi-file export, and renames it to its final name,
 * removing any earlier export there. */
static int publish_parts(struct destination *destination, struct muster_error *error)
{
    if (fsync(destination->parts) != 0 && errno != EINVAL)
        return fail_cannot_write(destination, error);
    struct draft *draft = &destination->draft;
    TRY(parts_replace(draft->parent, draft->hidden_name, draft->name, destination->shown, error));
    draft->has_hidden_name = false;
    return 0;
}

int destination_publish(struct destination *destination, struct muster_error *error)
{
    if (destination->kind == TO_STREAM)
        return 0;
    pthread_mutex_lock(&destination->lock);
    int status = destination->kind == TO_FILE ? publish_file(destination, error)
                                              : publish_parts(destination, error);
    pthread_mutex_unlock(&destination->lock);

    /* People remove a dataset once it is exported, so the new name has to last. */
    int parent = openat(destination->draft.parent, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (status == 0 && parent >= 0 && fsync(parent) != 0 && errno != EINVAL)
        status = fail_cannot_write(destination, error);
    if (parent >= 0)
        close(parent);
    return status;
}

/* Deletes the export's unfinished file or directory of parts, unless it has been published. */
static void remove_draft(struct destination *destination)
{
    struct draft *draft = &destination->draft;
    if (destination->kind != TO_PARTS)
        draft_remove_file(draft);
    else if (draft->has_hidden_name)
        parts_remove(draft->parent, draft->hidden_name);
    draft->has_hidden_name = false;
}

void destination_close(struct destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    /* Close before removing, since NFS only renames a file that is removed while open. */
    if (destination->file >= 0)
        close(destination->file);
    if (destination->parts >= 0)
        close(destination->parts);
    remove_draft(destination);
    if (destination->draft.parent >= 0)
        close(destination->draft.parent);
    destination->file = destination->parts = destination->draft.parent = -1;
    pthread_mutex_unlock(&destination->lock);
}

void destination_abandon(struct destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    remove_draft(destination);
}
