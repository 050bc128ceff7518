/* A libFuzzer target for the text form of a metric. Besides not crashing, the parser must explain
 * each refusal in text that is safe to print, and take blanks as nothing. */
#include "common/metrics/metric.h"
#include "tests/fuzz/checks.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    char padded[MAX_EXPRESSION_BYTES + 1] = " ";
    char *text = padded + 1;
    memcpy(text, bytes, MIN(size, MAX_EXPRESSION_BYTES - 1));
    struct metric_call call;
    struct metric_call again;
    struct muster_error error = {0};
    int status = metric_parse(&(struct muster_metric_spec){"m", text}, &call, &error);
    require(metric_parse(&(struct muster_metric_spec){"m", padded}, &again, NULL) == status);
    if (status == 0) {
        require(metric_calls_agree(&call, &again));
        require((call.has & call.kind->required_options) == call.kind->required_options);
        for (enum argument argument = 0; argument < ARGUMENT_COUNT; argument++)
            require(!call_has(&call, argument) || argument_name(call.kind, argument));
        return 0;
    }
    require_printable(status, &error);
    return 0;
}
