#include "common/columns/logical.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SECONDS_PER_DAY = 86400, DEFAULT_DECIMAL_BITS = 128 };

/* Each kind of time. A timestamp's zone follows its prefix. */
static const struct time_kind {
    const char *prefix;
    const char *name;
    uint8_t type;
    int digits; /* of a second's fraction */
} time_kinds[] = {
    {"tss:", "timestamp[s", MUSTER_I64, 0},  {"tsm:", "timestamp[ms", MUSTER_I64, 3},
    {"tsu:", "timestamp[us", MUSTER_I64, 6}, {"tsn:", "timestamp[ns", MUSTER_I64, 9},
    {"tdD", "date[day", MUSTER_I32, 0},      {"tdm", "date[ms", MUSTER_I64, 3},
    {"tts", "time[s", MUSTER_I32, 0},        {"ttm", "time[ms", MUSTER_I32, 3},
    {"ttu", "time[us", MUSTER_I64, 6},       {"ttn", "time[ns", MUSTER_I64, 9},
    {"tDs", "duration[s", MUSTER_I64, 0},    {"tDm", "duration[ms", MUSTER_I64, 3},
    {"tDu", "duration[us", MUSTER_I64, 6},   {"tDn", "duration[ns", MUSTER_I64, 9},
};

/* The kind of time that a logical type names, or NULL. */
static const struct time_kind *find_time_kind(const char *logical)
{
    for (size_t i = 0; i < COUNT_OF(time_kinds); i++)
        if (strncmp(logical, time_kinds[i].prefix, strlen(time_kinds[i].prefix)) == 0)
            return &time_kinds[i];
    return NULL;
}

/* The time zone of a kind of time, or "" if it has none. */
static const char *time_zone(const char *logical)
{
    return logical + (logical[1] == 's' ? 4 : 3);
}

struct decimal_type {
    int precision;
    int scale;
    int bits;
};

/* Reads the up to three numbers of "d:P,S,BITS". It checks nothing, but cannot overflow. */
static struct decimal_type parse_decimal_type(const char *logical)
{
    int numbers[3] = {0};
    size_t at = 0;
    for (const char *next = logical + 1; *next; next++) {
        if (*next == ',')
            at = MIN(at + 1, 2);
        else if (*next >= '0' && *next <= '9')
            numbers[at] = numbers[at] % 1000 * 10 + *next - '0';
    }
    return (struct decimal_type){numbers[0], numbers[1],
                                 at < 2 ? DEFAULT_DECIMAL_BITS : numbers[2]};
}

/* Writes a decimal type as Arrow does, with its bits only if they are not the default. */
static void write_decimal_type(struct decimal_type type,
                               char out[static MAX_LOGICAL_TYPE_BYTES + 1])
{
    int size = snprintf(out, MAX_LOGICAL_TYPE_BYTES + 1, "d:%d,%d", type.precision, type.scale);
    if (type.bits != DEFAULT_DECIMAL_BITS)
        snprintf(out + size, (size_t)(MAX_LOGICAL_TYPE_BYTES + 1 - size), ",%d", type.bits);
}

/* The most digits that a decimal of so many bits holds, or 0 if Arrow has no such size. */
static int max_precision(int bits)
{
    return bits == 32 ? 9 : bits == 64 ? 18 : bits == 128 ? 38 : bits == 256 ? 76 : 0;
}

bool logical_is_valid(const char *logical, uint32_t type)
{
    if (strnlen(logical, MAX_LOGICAL_TYPE_BYTES + 1) > MAX_LOGICAL_TYPE_BYTES)
        return false;
    if (logical_is_decimal(logical)) {
        struct decimal_type decimal = parse_decimal_type(logical);
        char rewritten[MAX_LOGICAL_TYPE_BYTES + 1];
        write_decimal_type(decimal, rewritten);
        return type == MUSTER_TEXT && strcmp(rewritten, logical) == 0 &&
               decimal.precision >= MAX(decimal.scale, 1) &&
               decimal.precision <= max_precision(decimal.bits);
    }
    const struct time_kind *kind = find_time_kind(logical);
    if (!kind || kind->type != type)
        return false;
    const char *rest = time_zone(logical);
    while (logical[1] == 's' && *rest > ' ' && *rest <= '~')
        rest++;
    return *rest == '\0';
}

bool logical_merge(const char *a, const char *b, char out[static MAX_LOGICAL_TYPE_BYTES + 1])
{
    if (strcmp(a, b) == 0) {
        memmove(out, a, strlen(a) + 1);
        return true;
    }
    if (logical_is_decimal(a) && logical_is_decimal(b)) {
        struct decimal_type x = parse_decimal_type(a);
        struct decimal_type y = parse_decimal_type(b);
        struct decimal_type both = {0, MAX(x.scale, y.scale), MAX(x.bits, y.bits)};
        both.precision = MAX(x.precision - x.scale, y.precision - y.scale) + both.scale;
        if (both.precision > MAX_DECIMAL_DIGITS)
            return false;
        while (both.precision > max_precision(both.bits))
            both.bits *= 2;
        write_decimal_type(both, out);
        return true;
    }
    const struct time_kind *x = find_time_kind(a);
    const struct time_kind *y = find_time_kind(b);
    if (!x || !y || a[1] != b[1] || x->type != MUSTER_I64 || y->type != MUSTER_I64 ||
        !*time_zone(a) != !*time_zone(b))
        return false;
    char merged[MAX_LOGICAL_TYPE_BYTES + 1];
    snprintf(merged, sizeof merged, "%s%s", (x->digits > y->digits ? x : y)->prefix,
             strcmp(time_zone(a), time_zone(b)) == 0 ? time_zone(a) : "UTC");
    memcpy(out, merged, strlen(merged) + 1);
    return true;
}

uint64_t logical_unit_ratio(const char *coarse, const char *fine)
{
    const struct time_kind *from = find_time_kind(coarse);
    const struct time_kind *to = find_time_kind(fine);
    uint64_t ratio = 1;
    for (int i = 0; from && to && i < to->digits - from->digits; i++)
        ratio *= 10;
    return ratio;
}

const char *logical_name(const char *logical, char text[static LOGICAL_TEXT_BYTES])
{
    if (logical_is_decimal(logical)) {
        struct decimal_type decimal = parse_decimal_type(logical);
        snprintf(text, LOGICAL_TEXT_BYTES, "decimal(%d, %d)", decimal.precision, decimal.scale);
    } else {
        const char *zone = time_zone(logical);
        snprintf(text, LOGICAL_TEXT_BYTES, "%s%s%s]", find_time_kind(logical)->name,
                 *zone ? ", " : "", zone);
    }
    return text;
}

/* Divides, rounding down, and sets `*rest` to the remainder, which is never negative. */
static int64_t floor_divide(int64_t value, int64_t divisor, int64_t *rest)
{
    bool borrows = value % divisor < 0;
    *rest = value % divisor + (borrows ? divisor : 0);
    return value / divisor - borrows;
}

/* Writes the Gregorian date that is `days` after 1970-01-01, and returns the length. */
static int format_date(int64_t days, char *text)
{
    /* Counted from 2000-03-01, each span of 400, 100, 4 or 1 years has any leap day at its end. */
    static const int month_days[] = {31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31, 29};
    int64_t day;
    int64_t year = 2000 + 400 * floor_divide(days - 11017, 146097, &day);
    int64_t centuries = MIN(day / 36524, 3);
    day -= centuries * 36524;
    year += 100 * centuries + 4 * (day / 1461);
    day %= 1461;
    int64_t years = MIN(day / 365, 3);
    day -= years * 365;
    int month = 0;
    for (; month < 11 && day >= month_days[month]; month++)
        day -= month_days[month];
    year += years + (month >= 10);
    return snprintf(text, 32, "%0*" PRId64 "-%02d-%02d", 4 + (year < 0), year, (month + 2) % 12 + 1,
                    (int)day + 1);
}

/* Writes a timestamp, date, time of day or duration in ISO 8601, and returns the length. */
static int format_time(const char *logical, int64_t ticks, char text[static LOGICAL_TEXT_BYTES])
{
    const struct time_kind *kind = find_time_kind(logical);
    int64_t per_second = 1;
    for (int i = 0; i < kind->digits; i++)
        per_second *= 10;
    int64_t fraction;
    int64_t seconds = floor_divide(ticks, per_second, &fraction);
    int size = 0;
    if (logical[1] == 'd')
        return format_date(kind->digits ? floor_divide(seconds, SECONDS_PER_DAY, &seconds) : ticks,
                           text);
    if (logical[1] == 's') {
        size = format_date(floor_divide(seconds, SECONDS_PER_DAY, &seconds), text);
        text[size++] = 'T';
    }
    if (logical[1] == 'D') {
        uint64_t length = ticks < 0 ? -(uint64_t)ticks : (uint64_t)ticks;
        size =
            snprintf(text, 32, "%sPT%" PRIu64, ticks < 0 ? "-" : "", length / (uint64_t)per_second);
        fraction = (int64_t)(length % (uint64_t)per_second);
    } else {
        size += snprintf(text + size, 32, "%02" PRId64 ":%02d:%02d", seconds / 3600,
                         (int)(seconds / 60 % 60), (int)(seconds % 60));
    }
    if (kind->digits)
        size += snprintf(text + size, 24, ".%0*" PRId64, kind->digits, fraction);
    const char *suffix = logical[1] == 'D' ? "S" : *time_zone(logical) ? "Z" : "";
    return (int)(stpcpy(text + size, suffix) - text);
}

size_t logical_format(const char *logical, const struct column *column, int64_t index,
                      char text[static LOGICAL_TEXT_BYTES])
{
    const void *data = column->data;
    if (column->type == MUSTER_I32)
        return (size_t)format_time(logical, ((const int32_t *)data)[index], text);
    if (column->type == MUSTER_I64)
        return (size_t)format_time(logical, ((const int64_t *)data)[index], text);
    /* The bounds matter only for a missing element, which is not checked. */
    const int64_t *offsets = column->offsets + index;
    size_t size = (size_t)MIN(offsets[1] - offsets[0], MAX_DECIMAL_DIGITS + 3);
    memcpy(text, column->data + offsets[0], size);
    size_t scale = (size_t)parse_decimal_type(logical).scale;
    const char *point = memchr(text, '.', size);
    if (!point && scale) {
        point = text + size;
        text[size++] = '.';
    }
    while (point && size <= (size_t)(point - text) + scale && size + 1 < LOGICAL_TEXT_BYTES)
        text[size++] = '0';
    text[size] = '\0';
    return size;
}

/* How many decimal digits the text begins with. */
static size_t count_digits(const uint8_t *text, size_t size)
{
    size_t count = 0;
    while (count < size && text[count] >= '0' && text[count] <= '9')
        count++;
    return count;
}

bool logical_decimal_fits(const char *logical, const uint8_t *text, size_t size)
{
    struct decimal_type type = parse_decimal_type(logical);
    bool negative = size && *text == '-';
    text += negative;
    size -= negative;
    size_t whole = count_digits(text, size);
    if (whole == 0 || (*text == '0' && (whole > 1 || (negative && size == 1))) ||
        whole - (*text == '0') > (size_t)(type.precision - type.scale))
        return false;
    size_t fraction = size - whole - 1;
    return whole == size ||
           (text[whole] == '.' && fraction > 0 && fraction <= (size_t)type.scale &&
            count_digits(text + whole + 1, fraction) == fraction && text[size - 1] != '0');
}

size_t logical_decimal_size(const char *logical)
{
    return (size_t)parse_decimal_type(logical).bits / 8;
}

void logical_decimal_to_arrow(const struct column *column, int64_t index, uint8_t *out)
{
    char text[LOGICAL_TEXT_BYTES];
    logical_format(column->logical, column, index, text);
    uint32_t words[8] = {0};
    size_t count = logical_decimal_size(column->logical) / sizeof words[0];
    for (const char *digit = text; *digit; digit++) {
        if (*digit < '0' || *digit > '9')
            continue;
        int64_t carry = text[0] == '-' ? '0' - *digit : *digit - '0';
        for (size_t i = 0; i < count; i++) {
            int64_t word;
            carry = floor_divide((int64_t)words[i] * 10 + carry, (int64_t)1 << 32, &word);
            words[i] = (uint32_t)word;
        }
    }
    memcpy(out, words, count * sizeof words[0]);
}

double logical_decimal_to_double(const struct column *column, int64_t index)
{
    /* With an exponent in place of the point, the locale does not matter. */
    char text[LOGICAL_TEXT_BYTES + 16];
    size_t size = logical_format(column->logical, column, index, text);
    char *point = strchr(text, '.');
    if (point) {
        size_t scale = (size_t)(text + size - point - 1);
        memmove(point, point + 1, scale);
        snprintf(point + scale, 16, "e-%d", (int)scale);
    }
    return strtod(text, NULL);
}

size_t logical_decimal_sort_bytes(const uint8_t *text, size_t size,
                                  uint8_t out[static LOGICAL_TEXT_BYTES])
{
    /* The count of whole digits comes first. A negative number has every byte inverted, and ends
     * with the highest byte, so that it sorts after those that it is a prefix of. */
    bool negative = size && *text == '-';
    uint8_t invert = negative ? 0xFF : 0;
    size = MIN(size - negative, LOGICAL_TEXT_BYTES - 2);
    out[0] = (uint8_t)(0x80 + count_digits(text + negative, size)) ^ invert;
    for (size_t i = 0; i < size; i++)
        out[i + 1] = text[negative + i] ^ invert;
    out[size + 1] = invert;
    return size + 2;
}
