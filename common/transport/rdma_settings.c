#include "common/transport/rdma_settings.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "common/base/setting.h"

enum { VALUE_BYTES = 4096, MAX_FILE_LINES = 4096, MAX_GID_INDEX = 255 };

/* A setting's text, and the variable that it came from: NULL if none is set. */
struct given {
    const char *source;
    char text[VALUE_BYTES];
};

const char *const rdma_variables[] = {
    "MUSTER_NICS",       "MUSTER_IB_TC",           "MUSTER_IB_SL",
    "MUSTER_IB_TIMEOUT", "MUSTER_IB_GID_INDEX",    "MUSTER_IB_PKEY",
    "MUSTER_RDMA_CM",    "MUSTER_GPUDIRECT_LEVEL", NULL,
};

bool rdma_source_is_own(const char *source)
{
    return source && strncmp(source, "MUSTER_", strlen("MUSTER_")) == 0;
}

/* Takes `value`, which may be NULL, as the setting unless it is blank. It drops the quotes that an
 * environment file leaves around a value. */
static int take_value(const char *source, const char *value, struct given *out,
                      struct muster_error *error)
{
    char text[VALUE_BYTES];
    TRY(setting_trim(value ? value : "", source, text, sizeof text, error));
    size_t size = strlen(text);
    bool quoted = size >= 2 && strchr("\"'", text[0]) && text[size - 1] == text[0];
    text[size - quoted] = '\0';
    TRY(setting_trim(text + quoted, source, out->text, sizeof out->text, error));
    out->source = out->text[0] ? source : NULL;
    return 0;
}

/* Looks for the line NAME=VALUE in one of NCCL's files, and takes the first one's value as the
 * setting. Returns whether there is one. */
static bool read_nccl_file(const char *path, const char *name, struct given *out)
{
    struct stat facts;
    FILE *file = stat(path, &facts) == 0 && S_ISREG(facts.st_mode) ? fopen(path, "re") : NULL;
    if (!file)
        return false;
    bool found = false;
    char line[VALUE_BYTES];
    for (int i = 0; i < MAX_FILE_LINES && !found && fgets(line, sizeof line, file); i++)
        found = strncmp(line, name, strlen(name)) == 0 && line[strlen(name)] == '=';
    fclose(file);
    if (found)
        (void)take_value(name, line + strlen(name) + 1, out, NULL);
    return found;
}

/* Reads one of NCCL's variables from where NCCL would: the environment, else the user's file, else
 * the host's, which is where admins often set the fabric's. */
static void read_nccl_variable(const char *name, struct given *out)
{
    const char *value = getenv(name);
    if (value) {
        (void)take_value(name, value, out, NULL);
        return;
    }
    char in_home[PATH_MAX] = "";
    const char *home = getenv("HOME"), *named = setting_variable("NCCL_CONF_FILE");
    if (home)
        snprintf(in_home, sizeof in_home, "%s/.nccl.conf", home);
    if (!read_nccl_file(named ? named : in_home, name, out))
        read_nccl_file("/etc/nccl.conf", name, out);
}

/* Reads the variable `own`, or else NCCL's. Either name may be NULL. */
static int read_setting(const char *own, const char *nccl, struct given *out,
                        struct muster_error *error)
{
    *out = (struct given){0};
    if (own)
        TRY(take_value(own, getenv(own), out, error));
    if (!out->source && nccl)
        read_nccl_variable(nccl, out);
    return 0;
}

static bool is_hexadecimal(const char *text)
{
    return strncasecmp(text, "0x", 2) == 0;
}

/* Parses a number from 0 to `max`, where -1 stands for the default. NCCL ignores what follows the
 * digits, and takes a leading zero for octal. `expected` describes a good value, for the error. */
static int parse_number(const struct given *given, int max, const char *expected,
                        struct rdma_number *out, struct muster_error *error)
{
    if (!given->source)
        return 0;
    bool own = rdma_source_is_own(given->source);
    char *end;
    long long value = strtoll(given->text, &end, own && !is_hexadecimal(given->text) ? 10 : 0);
    bool in_range = end != given->text && value >= -1 && value <= max;
    if (own && (!in_range || *end))
        return FAIL(error, MUSTER_E_INVALID, "%s must be %s, not \"%.80s\"", given->source,
                    expected, given->text);
    if (in_range && value >= 0)
        *out = (struct rdma_number){given->source, (int)value};
    return 0;
}

static int load_numbers(struct rdma_settings *settings, struct muster_error *error)
{
    const struct {
        const char *own, *nccl;
        int max;
        const char *expected;
        struct rdma_number *out;
    } numbers[] = {
        {"MUSTER_IB_TC", "NCCL_IB_TC", UINT8_MAX,
         "a traffic class from 0 to 255 (4 times the DSCP)", &settings->traffic_class},
        {"MUSTER_IB_SL", "NCCL_IB_SL", 15, "a service level from 0 to 15",
         &settings->service_level},
        {"MUSTER_IB_TIMEOUT", "NCCL_IB_TIMEOUT", 31,
         "from 0 to 31 (the timeout is 4.096 microseconds times 2 to that power)",
         &settings->timeout},
        {"MUSTER_IB_GID_INDEX", "NCCL_IB_GID_INDEX", MAX_GID_INDEX,
         "a GID's index from 0 to 255, or -1 to let Muster choose", &settings->gid_index},
    };
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct given given;
        TRY(read_setting(numbers[i].own, numbers[i].nccl, &given, error));
        TRY(parse_number(&given, numbers[i].max, numbers[i].expected, numbers[i].out, error));
    }
    return 0;
}

/* NCCL_IB_PKEY is an index in spite of its name. Admins give out keys, in hexadecimal, so
 * MUSTER_IB_PKEY takes both. No table is so long that an index has the membership bit. */
static int load_partition(struct rdma_settings *settings, struct muster_error *error)
{
    struct given given;
    TRY(read_setting("MUSTER_IB_PKEY", "NCCL_IB_PKEY", &given, error));
    TRY(parse_number(&given, UINT16_MAX,
                     "a partition key such as 0x8001, or an index into the port's table of keys",
                     &settings->partition, error));
    settings->partition_is_key = settings->partition.value & PKEY_FULL_MEMBER ||
                                 (rdma_source_is_own(given.source) && is_hexadecimal(given.text));
    return 0;
}

static int load_nics(struct rdma_settings *settings, struct muster_error *error)
{
    struct given given;
    TRY(read_setting("MUSTER_NICS", "NCCL_IB_HCA", &given, error));
    settings->nics_source = given.source;
    if (rdma_source_is_own(given.source))
        return nic_filter_parse(given.text, given.source, &settings->nics, error);
    (void)nic_filter_parse(given.text, "", &settings->nics, NULL);
    return 0;
}

/* The index of `text` among `words`, which end in NULL, or -1. */
static int find_word(const char *text, const char *const *words)
{
    for (int i = 0; words[i]; i++)
        if (strcasecmp(text, words[i]) == 0)
            return i;
    return -1;
}

/* The distance that one of NCCL's levels stands for, as a word or a number, or -1. */
static int parse_level(const char *text)
{
    for (int level = DISTANCE_LOC; level <= DISTANCE_SYS; level++)
        if (strcasecmp(text, distance_name((enum distance)level)) == 0)
            return level;
    /* These are routes over NVLink, which NCCL ranks between the others. */
    if (find_word(text, (const char *const[]){"NVL", "NVB", "C2C", NULL}) >= 0)
        return DISTANCE_LOC;
    if (find_word(text, (const char *const[]){"P2C", "PXN", NULL}) >= 0)
        return DISTANCE_PXB;
    char *end;
    unsigned long number = strtoul(text, &end, 10);
    return isdigit((uint8_t)text[0]) && !*end ? (int)MIN(number, DISTANCE_SYS) : -1;
}

static int load_gpudirect_level(struct rdma_settings *settings, struct muster_error *error)
{
    struct given given;
    TRY(read_setting("MUSTER_GPUDIRECT_LEVEL", "NCCL_NET_GDR_LEVEL", &given, error));
    int level = parse_level(given.text);
    if (level >= 0)
        settings->gpudirect_level = (struct rdma_number){given.source, level};
    else if (rdma_source_is_own(given.source))
        return FAIL(error, MUSTER_E_INVALID,
                    "%s must be one of LOC, PIX, PXB, PHB, SYS, not \"%.80s\"", given.source,
                    given.text);
    return 0;
}

static int load_switches(struct rdma_settings *settings, struct muster_error *error)
{
    static const char *const off_and_on[] = {"0",   "1",     "off",  "on", "no",
                                             "yes", "false", "true", NULL};
    struct given given;
    TRY(read_setting(NULL, "NCCL_IB_ADDR_FAMILY", &given, error));
    settings->prefers_ipv6 = strcmp(given.text, "AF_INET6") == 0;

    TRY(read_setting("MUSTER_RDMA_CM", NULL, &given, error));
    int word = given.source ? find_word(given.text, off_and_on) : 0;
    if (word < 0)
        return FAIL(error, MUSTER_E_INVALID, "%s must be 1 or 0, not \"%.80s\"", given.source,
                    given.text);
    settings->force_rdma_cm = word % 2;
    return 0;
}

int rdma_settings_load(struct rdma_settings *out, struct muster_error *error)
{
    *out = (struct rdma_settings){0};
    TRY(load_nics(out, error));
    TRY(load_numbers(out, error));
    TRY(load_partition(out, error));
    TRY(load_gpudirect_level(out, error));
    return load_switches(out, error);
}

enum distance rdma_gpudirect_level(const struct rdma_settings *settings)
{
    const struct rdma_number *level = &settings->gpudirect_level;
    return level->source ? (enum distance)level->value : DISTANCE_PXB;
}

bool rdma_may_go_direct(const struct rdma_settings *settings, enum distance distance)
{
    enum distance level = rdma_gpudirect_level(settings);
    return distance == DISTANCE_UNKNOWN ? level != DISTANCE_LOC : distance <= level;
}
