/* The whole of a terminal, which is left as it was found however the command ends. */
#ifndef WORKER_CLI_STATUS_SCREEN_H
#define WORKER_CLI_STATUS_SCREEN_H

#include <termios.h>

#include "common/base/buffer.h"
#include "common/base/error.h"

struct screen {
    int signals;
    int keys; /* -1 if standard input is no terminal */
    struct termios original;
};

/* Whether standard output is a terminal that can be drawn on. */
bool screen_is_possible(void);

int screen_open(struct screen *screen, struct muster_error *error);
void screen_close(struct screen *screen);

size_t screen_height(void);

/* Replaces what is shown with as much of these lines as fits. */
void screen_draw(const char *text);

/* Waits for the deadline, a key or a new size. Returns false if the user has had enough. */
bool screen_wait(struct screen *screen, int64_t deadline);

#endif
