#include <stdio.h>

#include "common/metrics/engine/scoring.h"
#include "common/metrics/limits.h"
#include "common/metrics/metric.h"
#include "tests/support/c/expect.h"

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

Test(parse, options_agree_by_their_value_and_defaults_count)
{
    const struct {
        const char *first, *second;
        bool agree;
    } pairs[] = {
        {"ece(p, y)", "ece(p, y, logits=False, bins=1.5e+1)", true},
        {"mse(p, y, ignore=nan)", "mse(p, y, ignore=NaN)", true},
        {"mse(p, y, ci=.9)", "mse(p, y, seed=0, ci=0.90)", true},
        {"mse(p, y)", "mse(p, y, ignore=0)", false},
        {"mse(p, y)", "mae(p, y)", false},
        {"mse(p, y, by=a)", "mse(p, y, by=b)", false},
        {"f1(p, y)", "f1(p, y, average=macro)", false},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        OK(parse(pairs[i].first));
        struct metric_call first = call;
        OK(parse(pairs[i].second));
        EQUAL(metric_calls_agree(&first, &call), pairs[i].agree);
    }
}

Test(parse, each_limit_admits_its_last_value_and_no_more)
{
    const struct {
        const char *format;
        long long last;
    } limits[] = {
        {"ece(p, y, bins=%lld)", MAX_BINS},
        {"f1(p, y, classes=%lld)", MAX_CLASSES},
        {"mrr(p, y, k=%lld)", UINT32_MAX},
        {"mse(p, y, ci=.9, resamples=%lld)", MAX_RESAMPLES},
        {"mse(p, y, ci=.9, seed=%lld)", UINT32_MAX},
    };
    char text[MAX_EXPRESSION_BYTES];
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        snprintf(text, sizeof text, limits[i].format, limits[i].last);
        OK(parse(text));
        snprintf(text, sizeof text, limits[i].format, limits[i].last + 1);
        FAILS(parse(text), MUSTER_E_INVALID, "must be a whole number from");
    }
    snprintf(text, sizeof text, "sum(%0*d)", MAX_NAME_BYTES, 0);
    OK(parse(text));
    snprintf(text, sizeof text, "sum(%0*d)", MAX_NAME_BYTES + 1, 0);
    FAILS(parse(text), MUSTER_E_LIMIT, "longer than 255 bytes");
}

Test(scoring, repeated_work_may_reach_its_limit_but_not_pass_it)
{
    OK(scoring_check_work_limit(MAX_REPEATED_WORK, &error));
    FAILS(scoring_check_work_limit(MAX_REPEATED_WORK + 1, &error), MUSTER_E_LIMIT,
          "the limit is 1e+10");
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
        {"mean(a, b)", "one column too many"},
        {"quantile(a)", "of the form quantile(value, q=; weight=, by=, "},
        {"quantile(a)", "q= is missing"},
        {"quantile(a, q=95)", "q must be a number from 0 to 1, not 95"},
        {"quantile(a, q=nan)", "q must be a number"},
        {"ndcg(a, b, k=0)", "k must be a whole number from 1 to"},
        {"ndcg(a, b, k=2.5)", "k must be a whole number"},
        {"ndcg(a, b, k=ten)", "k must be a number, not \"ten\""},
        {"ndcg(a, b, k=1, k=1)", "k is given twice"},
        {"ndcg(a, b, groups=q)", "did you mean \"group\""},
        {"auroc(a, b, average=binary)", "must be macro, weighted, micro or none, not"},
        {"auroc(a, b, ci=95)", "ci must lie between 0 and 1"},
        {"auroc(a, b, ci=1)", "ci must lie between 0 and 1"},
        {"auroc(a, b, seed=1)", "add ci=0.95"},
        {"roc_curve(a, b, ci=0.95)", "it takes no \"ci\""},
        {"spearman(a, b, weight=w)", "it takes no \"weight\""},
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        FAILS(parse(wrong[i][0]), MUSTER_E_INVALID, wrong[i][1]);
}
