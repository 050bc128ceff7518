/* The confusion matrix, and the two measures of agreement beyond chance. */
#include "common/metrics/kinds/tally.h"

/* Chances that two samples, drawn at random, differ. They are sums of terms that are not negative,
 * so each is exactly 0 when one class is all there is. */
struct discord {
    double observed;  /* a prediction and its own label */
    double by_chance; /* a prediction and any label */
    double among_predictions;
    double among_labels;
};

static struct discord measure_discord(const struct tally *tallies, size_t classes)
{
    struct sum predicted = {0};
    struct sum actual = {0};
    for (size_t i = 0; i <= classes; i++) {
        sum_add(&predicted, tallies[i].predicted);
        sum_add(&actual, tallies[i].actual);
    }
    double all_predicted = sum_value(predicted);
    double all_actual = sum_value(actual);
    struct discord discord = {0};
    for (size_t i = 0; i <= classes; i++) {
        double predicted_share = tallies[i].predicted / all_predicted;
        double other_predictions = (all_predicted - tallies[i].predicted) / all_predicted;
        double other_labels = (all_actual - tallies[i].actual) / all_actual;
        discord.observed += (tallies[i].actual - tallies[i].correct) / all_actual;
        discord.by_chance += predicted_share * other_labels;
        discord.among_predictions += predicted_share * other_predictions;
        discord.among_labels += tallies[i].actual / all_actual * other_labels;
    }
    return discord;
}

static int report_mcc(struct scoring *scoring, const struct tally *tallies, const void *context,
                      struct muster_error *error)
{
    (void)context;
    struct discord discord = measure_discord(tallies, scoring->classes);
    if (discord.among_labels == 0)
        return report_undefined(scoring, "every label is the same", error);
    if (discord.among_predictions == 0)
        return report_undefined(scoring, "every prediction is the same", error);
    double scale = sqrt(discord.among_predictions * discord.among_labels);
    return report_value(scoring, (discord.by_chance - discord.observed) / scale, error);
}

static int report_kappa(struct scoring *scoring, const struct tally *tallies, const void *context,
                        struct muster_error *error)
{
    (void)context;
    struct discord discord = measure_discord(tallies, scoring->classes);
    if (discord.by_chance == 0)
        return report_undefined(scoring, "every label and prediction is the same", error);
    return report_value(scoring, 1 - discord.observed / discord.by_chance, error);
}

static int mcc(struct scoring *scoring, struct muster_error *error)
{
    return classes_tally(scoring, report_mcc, NULL, error);
}

static int cohen_kappa(struct scoring *scoring, struct muster_error *error)
{
    return classes_tally(scoring, report_kappa, NULL, error);
}

static int fill_matrix(struct block *block, void *context, struct muster_error *error)
{
    (void)context;
    size_t classes = block->scoring->classes;
    TRY(block_check_labels(block, classes, error));
    for (size_t i = 0; i < block->count; i++) {
        size_t predicted;
        TRY(classes_predicted(block, i, classes, &predicted, error));
        if (predicted < classes)
            sum_add(&block->sums[(size_t)block->truth[i] * classes + predicted],
                    block_weight(block, i));
    }
    return 0;
}

static int confusion_matrix(struct scoring *scoring, struct muster_error *error)
{
    unsigned reading;
    TRY(classes_reading(scoring, &reading, error));
    TRY(classes_count(scoring, error));
    int64_t classes = (int64_t)scoring->classes;
    if (classes > MAX_MATRIX_CLASSES)
        return FAIL(error, MUSTER_E_LIMIT, "there are %zu classes, and a matrix may have %d",
                    scoring->classes, MAX_MATRIX_CLASSES);
    struct muster_value shape = {.part = MAIN_VALUE, .ndim = 2, .shape = {classes, classes}};
    double *matrix;
    TRY(report_like(scoring, shape, &matrix, error));
    return scan_sums(scoring, reading, fill_matrix, NULL, value_size(&shape), matrix, error);
}

#define AGREEMENT_ARGS (CLASS_ARGS | ARG(CLASSES))

const struct metric_kind mcc_metric = {"mcc", {"prediction", "label"}, mcc, AGREEMENT_ARGS};
const struct metric_kind cohen_kappa_metric = {
    "cohen_kappa", {"prediction", "label"}, cohen_kappa, AGREEMENT_ARGS};
const struct metric_kind confusion_matrix_metric = {
    "confusion_matrix", {"prediction", "label"}, confusion_matrix, AGREEMENT_ARGS & ~INTERVAL_ARGS};
