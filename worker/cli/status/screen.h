/* Full-screen drawing on a terminal, which is restored however the command ends. */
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

/* Switches to the terminal's alternate screen, and takes over the keyboard and the signals that
 * would end or stop the command. */
int screen_open(struct screen *screen, struct muster_error *error);

/* Restores the terminal to what it was before screen_open. The signals stay blocked. */
void screen_close(struct screen *screen);

/* How many rows the terminal has, or 24 if it does not say. */
size_t screen_height(void);

/* Redraws the terminal with the lines of `text`, cut to its width and height. */
void screen_draw(const char *text);

/* Waits for the deadline, a key or a change of size. Returns false if the user quits, by q or a
 * signal, and else true. On Ctrl-Z it restores the terminal and stops the process until it is
 * continued. */
bool screen_wait(struct screen *screen, int64_t deadline);

#endif
