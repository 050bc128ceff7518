/* The writing of JSON. */
#include <math.h>

#include "common/base/emit.h"
#include "tests/support/c/expect.h"

Test(json, is_valid_whatever_it_is_given)
{
    struct emitter out = {0};
    emit_object(&out, NULL);
    emit_list(&out, "\"\\\n");
    emit_double(&out, NULL, NAN);
    emit_double(&out, NULL, -INFINITY);
    emit_double(&out, NULL, -0.0);
    emit_double(&out, NULL, 0.1 + 0.2);
    emit_float(&out, NULL, 0.1F);
    emit_integer(&out, NULL, INT64_MIN);
    emit_list_end(&out);
    emit_sized_text(&out, "cut", "\xED\xA0\x80\x7F\xC2\x9B\xE2\x80\xA9\xC3\xA9\xC3\xA9", 12);
    emit_object_end(&out);
    SAME_TEXT(buffer_text(&out.text),
              "{\"\\\"\\\\\\u000a\":[null,\"-inf\",-0.0,0.30000000000000004,0.1,"
              "\"-9223372036854775808\"],"
              "\"cut\":\"\\ufffd\\ufffd\\ufffd\\u007f\\u009b\\u2029\xC3\xA9\\ufffd\"}");
    buffer_free(&out.text);
}
