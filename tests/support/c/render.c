/* Reads Arrow arrays by the specification alone, knowing nothing of how Muster made them. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "tests/support/c/harness.h"

static bool bit_is_set(const void *bits, int64_t index)
{
    return ((const uint8_t *)bits)[index / 8] >> index % 8 & 1;
}

/* Appends element `at` of an array with no children, as text. */
static void render_scalar(struct buffer *out, char format, const struct ArrowArray *array,
                          int64_t at)
{
    const void *values = array->buffers[1];
    if (format == 'b') {
        buffer_printf(out, bit_is_set(values, at) ? "true" : "false");
    } else if (format == 'l' || format == 'i') {
        buffer_printf(out, "%" PRId64,
                      format == 'l' ? ((const int64_t *)values)[at]
                                    : ((const int32_t *)values)[at]);
    } else if (format == 'L') {
        buffer_printf(out, "%" PRIu64, ((const uint64_t *)values)[at]);
    } else if (format == 'f' || format == 'g') {
        buffer_printf(out, "%#.3g",
                      format == 'f' ? ((const float *)values)[at] : ((const double *)values)[at]);
    } else {
        TRUE(format == 'U' || format == 'Z');
        const int64_t *offsets = (const int64_t *)values + at;
        buffer_printf(out, "\"");
        text_escape(out, (const char *)array->buffers[2] + offsets[0],
                    (size_t)(offsets[1] - offsets[0]), SIZE_MAX);
        buffer_printf(out, "\"");
    }
}

/* Appends element `at` of any array, as text. */
static void render_value(struct buffer *out, const struct ArrowSchema *schema,
                         const struct ArrowArray *array, int64_t at)
{
    const char *format = schema->format;
    TRUE(at < array->length && array->n_children == schema->n_children);
    if (format[0] == 'n' || (array->buffers[0] && !bit_is_set(array->buffers[0], at))) {
        buffer_printf(out, "null");
    } else if (format[0] != '+') {
        render_scalar(out, format[0], array, at);
    } else if (format[1] == 's') {
        buffer_printf(out, "{");
        for (int64_t i = 0; i < schema->n_children; i++) {
            buffer_printf(out, "%s%s:", i ? "," : "", schema->children[i]->name);
            render_value(out, schema->children[i], array->children[i], at);
        }
        buffer_printf(out, "}");
    } else {
        int64_t width = format[1] == 'w' ? strtoll(format + 3, NULL, 10) : 0;
        int64_t first = width ? at * width : ((const int64_t *)array->buffers[1])[at];
        int64_t end = width ? first + width : ((const int64_t *)array->buffers[1])[at + 1];
        buffer_printf(out, "[");
        for (int64_t item = first; item < end; item++) {
            buffer_printf(out, item > first ? "," : "");
            render_value(out, schema->children[0], array->children[0], item);
        }
        buffer_printf(out, "]");
    }
}

const char *render(muster_result *result, const char *name)
{
    static struct buffer text;
    text.size = 0;
    struct ArrowArrayStream stream;
    struct ArrowSchema schema;
    OK(muster_fetch(result, &stream, &error));
    EQUAL(stream.get_schema(&stream, &schema), 0);
    int64_t child = 0;
    while (name && child < schema.n_children && strcmp(schema.children[child]->name, name) != 0)
        child++;
    TRUE(!name || child < schema.n_children);
    for (;;) {
        struct ArrowArray batch;
        EQUAL(stream.get_next(&stream, &batch), 0);
        if (!batch.release)
            break;
        for (int64_t row = 0; row < batch.length; row++) {
            buffer_separate(&text, " ");
            render_value(&text, name ? schema.children[child] : &schema,
                         name ? batch.children[child] : &batch, row);
        }
        batch.release(&batch);
    }
    schema.release(&schema);
    stream.release(&stream);
    return buffer_text(&text);
}
