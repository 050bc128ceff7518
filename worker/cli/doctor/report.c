#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/cli/doctor/doctor.h"

void doctor_report(struct doctor *doctor, const char *check, enum verdict verdict, const char *cure,
                   const char *format, ...)
{
    static const char *const verdicts[] = {"ok", "note", "warning", "failed"};
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct buffer finding = {0};
    text_escape(&finding, text, strlen(text), sizeof text);

    doctor->failed |= verdict == VERDICT_FAILED;
    if (doctor->findings) {
        json_array_append_new(doctor->findings, json_pack("{ss ss ss ss?}", "check", check,
                                                          "status", verdicts[verdict], "finding",
                                                          buffer_text(&finding), "cure", cure));
    } else {
        printf("%-8s %-14s %s\n", verdicts[verdict], check, buffer_text(&finding));
        if (cure)
            printf("%-23s -> %s\n", "", cure);
        fflush(stdout);
    }
    buffer_free(&finding);
}
