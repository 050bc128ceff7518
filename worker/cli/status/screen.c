#include "worker/cli/status/screen.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "worker/cli/status/status.h"

/* The alternate screen, with no cursor and no wrapping. */
#define ENTER "\x1b[?1049h\x1b[?25l\x1b[?7l"
#define LEAVE "\x1b[?7h\x1b[?25h\x1b[?1049l"
#define HOME "\x1b[H"
#define CLEAR_LINE "\x1b[K"
#define CLEAR_BELOW "\x1b[J"

bool screen_is_possible(void)
{
    const char *kind = getenv("TERM");
    return isatty(STDOUT_FILENO) && kind && *kind && strcmp(kind, "dumb") != 0;
}

/* Switches to the alternate screen, and has keys delivered at once and without echo. */
static void enter_alternate_screen(const struct screen *screen)
{
    struct termios unbuffered = screen->original;
    unbuffered.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    unbuffered.c_cc[VMIN] = 1;
    if (screen->keys >= 0)
        tcsetattr(screen->keys, TCSANOW, &unbuffered);
    fputs(ENTER, stdout);
}

/* Returns to the normal screen and the keyboard's original settings. */
static void leave_alternate_screen(const struct screen *screen)
{
    fputs(LEAVE, stdout);
    fflush(stdout);
    if (screen->keys >= 0)
        tcsetattr(screen->keys, TCSAFLUSH, &screen->original);
}

int screen_open(struct screen *screen, struct muster_error *error)
{
    static const int handled[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(handled); i++)
        sigaddset(&set, handled[i]);
    screen->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (screen->signals < 0)
        return FAIL_ERRNO(error, "cannot watch for signals");
    sigprocmask(SIG_BLOCK, &set, NULL);
    screen->keys = tcgetattr(STDIN_FILENO, &screen->original) == 0 ? STDIN_FILENO : -1;
    enter_alternate_screen(screen);
    return 0;
}

void screen_close(struct screen *screen)
{
    leave_alternate_screen(screen);
    close(screen->signals);
}

/* The terminal's rows and columns, or 24 by 80 if it does not say. */
static struct winsize terminal_size(void)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return size.ws_row && size.ws_col ? size : (struct winsize){24, 80};
}

size_t screen_height(void)
{
    return terminal_size().ws_row;
}

/* Overwrites the old text in one write, without clearing first, so that nothing flickers. */
void screen_draw(const char *text)
{
    struct winsize size = terminal_size();
    struct buffer frame = {0};
    buffer_printf(&frame, HOME);
    size_t line = 0;
    for (; *text && line < size.ws_row; line++) {
        size_t length = strcspn(text, "\n");
        buffer_printf(&frame, "%s" CLEAR_LINE, line ? "\r\n" : "");
        buffer_append(&frame, text, bytes_within_width(text, length, size.ws_col));
        text += length + (text[length] == '\n');
    }
    if (line < size.ws_row)
        buffer_printf(&frame, "\r\n" CLEAR_BELOW);
    fputs(buffer_text(&frame), stdout);
    fflush(stdout);
    buffer_free(&frame);
}

bool screen_wait(struct screen *screen, int64_t deadline)
{
    struct pollfd watched[] = {{screen->signals, POLLIN}, {screen->keys, POLLIN}};
    int64_t left_ms = deadline - clock_ms();
    poll(watched, COUNT_OF(watched), (int)MAX(0, MIN(left_ms, INT32_MAX)));
    struct signalfd_siginfo signal;
    while (read(screen->signals, &signal, sizeof signal) == sizeof signal) {
        if (signal.ssi_signo == SIGTSTP) {
            leave_alternate_screen(screen);
            raise(SIGSTOP);
            enter_alternate_screen(screen);
        } else if (signal.ssi_signo != SIGWINCH) {
            return false;
        }
    }
    char keys[64];
    ssize_t count = watched[1].revents ? read(screen->keys, keys, sizeof keys) : 0;
    return !watched[1].revents || (count > 0 && !memchr(keys, 'q', (size_t)count));
}
