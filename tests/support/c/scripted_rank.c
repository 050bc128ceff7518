/* A rank that runs commands: scripted_rank ADDRESS TOKEN RANK WORLD_SIZE [LAUNCH]
 * It reads lines of commands separated by ";", and answers each line with a status and message.
 *
 *     connect, open, flush, finish, close
 *     close_at_exit    registers an exit handler that pushes a row, finishes and closes
 *     resume           opens step 0, with the last generation's rows
 *     push ID VALUE    one row
 *     flood            pushes until it is killed, or a push fails */
#include <muster/worker.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FLOOD_BYTES = 100000, MAX_FLOOD_PUSHES = 5000 };

static muster_worker *worker;
static muster_dataset *dataset;
static struct muster_error error;

/* Pushes the row that "ID VALUE" gives. */
static int push(char *operands)
{
    int64_t id = strtoll(operands, &operands, 10);
    int64_t value = strtoll(operands, NULL, 10);
    const struct muster_column columns[] = {{"id", MUSTER_I64, &id}, {"value", MUSTER_I64, &value}};
    return muster_push(dataset, 1, columns, 2, NULL, &error);
}

/* Pushes large batches until one fails, or MAX_FLOOD_PUSHES have gone. */
static int flood(void)
{
    static const uint8_t bytes[FLOOD_BYTES];
    const struct muster_column column = {"bulk", MUSTER_U8, bytes};
    int status = 0;
    for (int i = 0; i < MAX_FLOOD_PUSHES && status == 0; i++)
        status = muster_push(dataset, FLOOD_BYTES, &column, 1, NULL, &error);
    return status;
}

static void close_at_exit(void)
{
    if (push((char[]){"99 99"}) != 0 || muster_finish(dataset, &error) != 0 ||
        muster_close(worker, MUSTER_DEFAULT_TIMEOUT, &error) != 0)
        _Exit(1);
}

static int run_command(char *command, const struct muster_options *options)
{
    if (strcmp(command, "connect") == 0)
        return muster_connect(options, &worker, &error);
    if (strcmp(command, "open") == 0)
        return muster_open(worker, "val", NULL, &dataset, &error);
    if (strcmp(command, "resume") == 0)
        return muster_open(worker, "val", MUSTER_OPEN_OPTIONS(.has_step = true, .resume = true),
                           &dataset, &error);
    if (strncmp(command, "push ", 5) == 0)
        return push(command + 5);
    if (strcmp(command, "flood") == 0)
        return flood();
    if (strcmp(command, "flush") == 0)
        return muster_flush(dataset, MUSTER_DEFAULT_TIMEOUT, &error);
    if (strcmp(command, "finish") == 0)
        return muster_finish(dataset, &error);
    if (strcmp(command, "close") == 0)
        return muster_close(worker, MUSTER_DEFAULT_TIMEOUT, &error);
    if (strcmp(command, "close_at_exit") == 0)
        return atexit(close_at_exit);
    abort();
}

int main(int argc, char **argv)
{
    if (argc < 5)
        return 2;
    const struct muster_options *options =
        MUSTER_OPTIONS(.address = argv[1], .token = argv[2],
                       .rank = (int32_t)strtol(argv[3], NULL, 10),
                       .world_size = (int32_t)strtol(argv[4], NULL, 10), .launch = argv[5]);
    char line[1024];
    while (fgets(line, sizeof line, stdin)) {
        int status = 0;
        char *rest; /* not strtok, whose state UCX overwrites */
        for (char *command = strtok_r(line, ";\n", &rest); command && !status;
             command = strtok_r(NULL, ";\n", &rest))
            status = run_command(command + strspn(command, " "), options);
        printf("%d %s\n", status, status ? error.message : "");
        fflush(stdout);
    }
    return 0;
}
