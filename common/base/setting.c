#include "common/base/setting.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/base/limits.h"

enum { MAX_NUMBER_BYTES = 64, MAX_FILE_BYTES = 4096 };

struct unit {
    const char *spellings; /* each between bars */
    double factor;
};

static const struct unit size_units[] = {
    {"||b|", 1},
    {"|k|kb|ki|kib|", 0x1p10},
    {"|m|mb|mi|mib|", 0x1p20},
    {"|g|gb|gi|gib|", 0x1p30},
    {"|t|tb|ti|tib|", 0x1p40},
    {NULL, 0},
};

static const struct unit time_units[] = {
    {"|ms|", 1},
    {"||s|sec|secs|second|seconds|", 1e3},
    {"|m|min|mins|minute|minutes|", 60e3},
    {"|h|hr|hour|hours|", 3600e3},
    {"|d|day|days|", 86400e3},
    {"|w|week|weeks|", 7 * 86400e3},
    {NULL, 0},
};

const char *setting_variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[strspn(value, " \t\r\n")] ? value : NULL;
}

int setting_trim(const char *text, const char *source, char *out, size_t capacity,
                 struct muster_error *error)
{
    text += strspn(text, " \t\r\n");
    while (strncmp(text, "\xEF\xBB\xBF", 3) == 0)
        text += 3 + strspn(text + 3, " \t\r\n");
    size_t size = strlen(text);
    while (size > 0 && strchr(" \t\r\n", text[size - 1]))
        size--;
    if (size >= capacity)
        return FAIL(error, MUSTER_E_LIMIT, "%s is longer than %zu bytes", source, capacity - 1);
    memcpy(out, text, size);
    out[size] = '\0';
    return 0;
}

int setting_read_file(const char *path, const char *source, char *out, size_t capacity,
                      struct muster_error *error)
{
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return FAIL_ERRNO(error, "cannot open %s (%s)", path, source);
    char text[MAX_FILE_BYTES + 2];
    ssize_t size = read(file, text, MAX_FILE_BYTES + 1);
    int status = size < 0 ? FAIL_ERRNO(error, "cannot read %s (%s)", path, source) : 0;
    close(file);
    TRY(status);
    if (size > MAX_FILE_BYTES)
        return FAIL(error, MUSTER_E_LIMIT, "%s (%s) is larger than %d bytes", path, source,
                    MAX_FILE_BYTES);
    if (memchr(text, '\0', (size_t)size))
        return FAIL(error, MUSTER_E_INVALID, "%s (%s) is binary or UTF-16; save it as UTF-8 text",
                    path, source);
    text[size] = '\0';
    return setting_trim(text, source, out, capacity, error);
}

int setting_integer(const char *text, const char *source, int64_t min, int64_t max, int64_t *out,
                    struct muster_error *error)
{
    char digits[MAX_NUMBER_BYTES];
    TRY(setting_trim(text, source, digits, sizeof digits, error));
    char *end;
    errno = 0;
    long long value = strtoll(digits, &end, 10);
    if (end == digits || *end || errno || value < min || value > max)
        return FAIL(error, MUSTER_E_INVALID,
                    "%s must be a whole number from %" PRId64 " to %" PRId64 ", not \"%s\"", source,
                    min, max, digits);
    *out = value;
    return 0;
}

/* Parses a number followed by one of the units, and returns the number times the unit's factor, or
 * -1 if the text is malformed. It avoids strtod, which follows the host program's locale. */
static double parse_quantity(const char *text, const struct unit *units)
{
    char trimmed[MAX_NUMBER_BYTES] = "";
    if (setting_trim(text, "", trimmed, sizeof trimmed, NULL) != 0)
        return -1;
    const char *at = trimmed;
    double value = 0;
    double divisor = 1;
    size_t digits = 0;
    for (bool fraction = false; isdigit((uint8_t)*at) || (*at == '.' && !fraction); at++) {
        if (*at == '.') {
            fraction = true;
            continue;
        }
        value = value * 10 + (*at - '0');
        divisor *= fraction ? 10 : 1;
        digits++;
    }
    at += strspn(at, " ");
    size_t size = strlen(at);
    for (; digits && units->spellings; units++)
        for (const char *bar = units->spellings; bar[1]; bar = strchr(bar + 1, '|'))
            if (strcspn(bar + 1, "|") == size && strncasecmp(bar + 1, at, size) == 0)
                return value * units->factor / divisor;
    return -1;
}

int setting_size(const char *text, const char *source, uint64_t min, uint64_t max, uint64_t *out,
                 struct muster_error *error)
{
    double size = parse_quantity(text, size_units);
    if (size < (double)min || size > (double)max)
        return FAIL(error, MUSTER_E_INVALID,
                    "%s must be a size from %" PRIu64 " KiB to %" PRIu64
                    " GiB, such as 64M or 4GiB, not \"%.64s\"",
                    source, min / KIB, max / GIB, text);
    *out = (uint64_t)size;
    return 0;
}

int setting_duration(const char *text, const char *source, int64_t min_ms, int64_t *out_ms,
                     struct muster_error *error)
{
    double duration = parse_quantity(text, time_units);
    if (duration < (double)min_ms || duration > (double)MAX_DURATION_MS)
        return FAIL(error, MUSTER_E_INVALID,
                    "%s must be a time from %" PRId64
                    "ms to 365d, such as 30, 2.5s or 10m, not \"%.64s\"",
                    source, min_ms, text);
    *out_ms = (int64_t)duration;
    return 0;
}
