/* Each rank scores its shard of some handwritten digits, and Muster assembles the whole.
 *
 *     muster run -n 4 -- digits digits.csv [predictions.csv]
 *
 * Shards are padded to one length, as PyTorch's DistributedSampler pads them. The last rank is
 * slow, and only it asks for the result: the others finish and exit without waiting for it.
 *
 * Built with DIGITS_ON_GPU and gpu.c, it puts each batch in GPU memory and pushes it from there. */
#include <math.h>
#include <muster/worker.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifdef DIGITS_ON_GPU
#include "gpu.h"
#endif

enum { IMAGES = 1797, TRAINING = 1000, TESTS = IMAGES - TRAINING, PIXELS = 64, BATCH = 32 };

static double images[IMAGES][PIXELS + 1]; /* the pixels, then the digit */
static double weights[10][PIXELS];
static struct muster_error error;
static double ms_inside; /* the library */

static double now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void require(bool succeeded, const char *message)
{
    if (!succeeded) {
        fprintf(stderr, "digits: %s\n", message);
        exit(EXIT_FAILURE);
    }
}

#define CALL(call) (ms_inside -= now_ms(), require(!(call), error.message), ms_inside += now_ms())

/* Softmax regression. Returns the likeliest digit. */
static int32_t predict(const double *image, double chances[10])
{
    int32_t best = 0;
    double total = 0;
    for (int digit = 0; digit < 10; digit++) {
        double logit = 0;
        for (int pixel = 0; pixel < PIXELS; pixel++)
            logit += weights[digit][pixel] * image[pixel];
        total += chances[digit] = exp(logit);
        best = chances[digit] > chances[best] ? digit : best;
    }
    for (int digit = 0; digit < 10; digit++)
        chances[digit] /= total;
    return best;
}

/* Every rank trains the same model, in place of loading a checkpoint. */
static void train(const char *path)
{
    FILE *file = fopen(path, "r");
    char number[8];
    for (int i = 0; i < IMAGES * (PIXELS + 1); i++) {
        require(file && fscanf(file, " %7[0-9],", number) == 1, "cannot read the digits");
        images[i / (PIXELS + 1)][i % (PIXELS + 1)] = strtod(number, NULL);
    }
    fclose(file);
    for (int step = 0; step < 5 * TRAINING; step++) {
        const double *image = images[step % TRAINING];
        double chances[10];
        predict(image, chances);
        for (int i = 0; i < 10 * PIXELS; i++) {
            int digit = i / PIXELS;
            double slope = (digit == image[PIXELS]) - chances[digit];
            weights[digit][i % PIXELS] += 2e-4 * slope * image[i % PIXELS];
        }
    }
}

static void evaluate(muster_dataset *dataset, int rank, int ranks, FILE *log)
{
    int shard = (TESTS + ranks - 1) / ranks;
    for (int done = 0, rows; done < shard; done += rows) {
        int32_t id[BATCH], predicted[BATCH], digit[BATCH], is_odd[BATCH];
        double odd_score[BATCH], p[10];
        for (rows = 0; rows < BATCH && done + rows < shard; rows++) {
            id[rows] = ((done + rows) * ranks + rank) % TESTS; /* wraps round to pad */
            predicted[rows] = predict(images[TRAINING + id[rows]], p);
            digit[rows] = (int32_t)images[TRAINING + id[rows]][PIXELS];
            odd_score[rows] = p[1] + p[3] + p[5] + p[7] + p[9];
            is_odd[rows] = digit[rows] % 2;
            if (log)
                fprintf(log, "%d,%d,%a\n", predicted[rows], digit[rows], odd_score[rows]);
        }
        struct muster_column columns[] = {{"id", MUSTER_I32, id},
                                          {"predicted", MUSTER_I32, predicted},
                                          {"digit", MUSTER_I32, digit},
                                          {"odd_score", MUSTER_F64, odd_score},
                                          {"is_odd", MUSTER_I32, is_odd}};
#ifdef DIGITS_ON_GPU
        gpu_upload_columns(columns, 5, rows);
#endif
        CALL(muster_push(dataset, rows, columns, 5, NULL, &error));
        if (rank > 0 && rank == ranks - 1)
            nanosleep(&(struct timespec){.tv_nsec = 200000000}, NULL);
    }
}

int main(int argc, char **argv)
{
    require(argc > 1, "usage: muster run -n 4 -- digits digits.csv [predictions.csv]");
    train(argv[1]);
    double started = now_ms();
    const struct muster_metric_spec metrics[] = {{"accuracy", "accuracy(predicted, digit)"},
                                                 {"auroc", "auroc(odd_score, is_odd)"}};
    muster_worker *worker;
    muster_dataset *dataset;
    struct muster_stats me = {.struct_size = sizeof me};
    CALL(muster_connect(NULL, &worker, &error));
    CALL(muster_stats(worker, &me, &error));
#ifdef DIGITS_ON_GPU
    gpu_open(me.rank, 5, BATCH);
#endif
    CALL(muster_open(
        worker, "test",
        MUSTER_OPEN_OPTIONS(.metrics = metrics, .metric_count = 2, .expected_rows = TESTS),
        &dataset, &error));
    evaluate(dataset, me.rank, me.world_size, argc > 2 ? fopen(argv[2], "w") : NULL);
    CALL(muster_finish(dataset, &error));

    muster_result *result = NULL;
    if (me.rank == me.world_size - 1)
        CALL(muster_wait(dataset, 60000, 0, &result, &error));
#ifdef DIGITS_ON_GPU
    CALL(muster_stats(worker, &me, &error));
    printf("rank %d pushed from %s over %s ", me.rank, gpu_name(), me.transport);
    if (*me.nic)
        printf("(NIC %s to %s) ", me.nic, me.aggregator_nic);
    printf("by the %s path, ", me.gpu_path);
    if (*me.gpu_notes)
        fprintf(stderr, "rank %d: %s\n", me.rank, me.gpu_notes);
#else
    printf("rank %d pushed over %s, ", me.rank, me.transport);
#endif
    CALL(muster_close(worker, MUSTER_DEFAULT_TIMEOUT, &error));
    printf("and spent %.1f of its %.1f ms inside Muster\n", ms_inside, now_ms() - started);
    if (result) {
        const struct muster_summary *all = muster_summary(result);
        printf("%ld rows, %ld duplicates removed\n", (long)all->rows, (long)all->duplicates);
        for (size_t i = 0; i < all->metric_count; i++)
            printf("%s = %.17g\n", all->metrics[i].name, all->metrics[i].value);
    }
    muster_result_free(result);
    return 0;
}
