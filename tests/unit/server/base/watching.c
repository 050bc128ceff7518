/* Rates, and the writing of JSON. */
#include <math.h>

#include "common/base/emit.h"
#include "server/base/stats.h"
#include "tests/support/c/expect.h"

Test(rates, are_right_from_the_first_second_and_fade_after_the_last)
{
    struct flow flow = {0};
    int64_t now = 1000300;
    for (int64_t end = now + 20000; now < end; now += 100) {
        if (flow.pushes >= 10)
            TRUE(flow_rates(&flow, now).rows == 70);
        flow_add(&flow, 7, 56, now);
    }
    TRUE(flow.rows == 1400 && flow_rates(&flow, now).bytes == 560);
    TRUE(flow_rates(&flow, now + 2000).rows < 70);
    TRUE(flow_rates(&flow, now + 5000).rows == 0);
    flow_add(&flow, 3, 24, now + 60000);
    TRUE(flow_rates(&flow, now + 60000).rows == 3);
}

Test(rates, lose_nothing_when_a_thread_has_an_older_time)
{
    struct flow flow = {0};
    flow_add(&flow, 1, 8, 9000);
    flow_add(&flow, 1, 8, 8999);
    TRUE(flow_rates(&flow, 8999).rows == 2);
}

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
