#include "common/metrics/metric.h"

#define METRICS(X)                                                                                 \
    X(accuracy)                                                                                    \
    X(auroc)                                                                                       \
    X(average_precision)                                                                           \
    X(best_f1)                                                                                     \
    X(brier)                                                                                       \
    X(cohen_kappa)                                                                                 \
    X(confusion_matrix)                                                                            \
    X(count)                                                                                       \
    X(ece)                                                                                         \
    X(eer)                                                                                         \
    X(f1)                                                                                          \
    X(gauc)                                                                                        \
    X(hit_rate)                                                                                    \
    X(iou)                                                                                         \
    X(log_loss)                                                                                    \
    X(mae)                                                                                         \
    X(map)                                                                                         \
    X(max)                                                                                         \
    X(mcc)                                                                                         \
    X(mean)                                                                                        \
    X(min)                                                                                         \
    X(mrr)                                                                                         \
    X(mse)                                                                                         \
    X(ndcg)                                                                                        \
    X(normalized_entropy)                                                                          \
    X(pass_at)                                                                                     \
    X(pearson)                                                                                     \
    X(perplexity)                                                                                  \
    X(pr_curve)                                                                                    \
    X(precision)                                                                                   \
    X(precision_at)                                                                                \
    X(quantile)                                                                                    \
    X(r2)                                                                                          \
    X(recall)                                                                                      \
    X(recall_at)                                                                                   \
    X(rmse)                                                                                        \
    X(roc_curve)                                                                                   \
    X(spearman)                                                                                    \
    X(sum)                                                                                         \
    X(tpr_at_fpr)

#define DECLARE(name) extern const struct metric_kind name##_metric;
METRICS(DECLARE)

#define LIST(name) &name##_metric,
const struct metric_kind *const metric_registry[] = {METRICS(LIST) NULL};
