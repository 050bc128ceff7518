#include "common/transport/sysfs.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/setting.h"

bool sysfs_read(char *out, size_t capacity, const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    if (setting_read_file(path, "", out, capacity, NULL) != 0)
        out[0] = '\0';
    return out[0] != '\0';
}

long sysfs_number(const char *directory, const char *name)
{
    char text[64];
    sysfs_read(text, sizeof text, "%s/%s", directory, name);
    return strtol(text, NULL, 0);
}
