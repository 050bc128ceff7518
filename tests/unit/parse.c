#include "server/metrics/metric.h"
#include "tests/support/expect.h"

static struct metric_call call;

static int parse(const char *expression)
{
    return metric_parse(&(struct muster_metric_spec){"m", expression}, &call, &error);
}

Test(parse, spellings_of_one_call_agree)
{
    OK(parse("auroc(out.score, val/label)"));
    struct metric_call first = call;
    const char *const same[] = {" auroc ( out.score ,val/label, ) \n",
                                "auroc('out.score', `val/label`)",
                                "auroc(label=val/label, score=\"out.score\")"};
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        OK(parse(same[i]));
        TRUE(metric_calls_agree(&first, &call));
    }
    OK(parse("auroc(val/label, out.score)"));
    TRUE(!metric_calls_agree(&first, &call));
}

Test(parse, mistakes_are_explained)
{
    const char *const wrong[][2] = {
        {"", "expected a metric such as"},
        {"AUROC(a, b)", "did you mean \"auroc\""},
        {"acc(a, b)", "did you mean \"accuracy\""},
        {"zzz(a)", "there are accuracy, "},
        {"auroc", "expected \"(\" at the end"},
        {"auroc(a)", "the label column is missing"},
        {"auroc(a b)", "expected \",\" or \")\" at \"b)\""},
        {"auroc(a, b", "at the end"},
        {"auroc(a, b, c)", "one column too many"},
        {"auroc(a, lable=b)", "did you mean \"label\""},
        {"auroc(a, score=b)", "score is given twice"},
        {"auroc(label=a, b)", "needs a name"},
        {"auroc('a, b)", "closing quote"},
        {"auroc(a, b) + 1", "expected nothing more"},
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        FAILS(parse(wrong[i][0]), MUSTER_E_INVALID, wrong[i][1]);
}
