/* An ingest thread hands over the socket on which a question came. It gets one answer, and closes.
 */
#include <stdlib.h>
#include <unistd.h>

#include "server/runtime/desk/inside.h"

struct inquiry {
    struct inquiry *next;
    int socket;
    const char *target; /* follows the token */
    char token[];
};

static void adopt(struct answerer *answerer, int socket, const struct question *question)
{
    struct desk *desk = CONTAINER_OF(answerer, struct desk, answerer);
    size_t token_size = strlen(question->token) + 1;
    size_t target_size = strlen(question->target) + 1;
    struct inquiry *inquiry = malloc(sizeof *inquiry + token_size + target_size);
    pthread_mutex_lock(&desk->lock);
    bool queued = inquiry && desk->inquiry_count < MAX_WATCHERS;
    if (queued) {
        inquiry->next = desk->inquiries;
        inquiry->socket = socket;
        memcpy(inquiry->token, question->token, token_size);
        inquiry->target = memcpy(inquiry->token + token_size, question->target, target_size);
        desk->inquiries = inquiry;
        desk->inquiry_count++;
    }
    pthread_mutex_unlock(&desk->lock);
    if (queued) {
        event_active(desk->doorbell, EV_READ, 0);
    } else {
        free(inquiry);
        close(socket);
    }
}

static void on_sent(struct bufferevent *stream, void *unused)
{
    (void)unused;
    bufferevent_free(stream);
}

static void on_trouble(struct bufferevent *stream, short what, void *unused)
{
    (void)what, (void)unused;
    bufferevent_free(stream);
}

static bool send_answer(struct bufferevent *stream, struct reply *reply)
{
    struct answer answer = {reply->status, buffer_text(&reply->body)};
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    answer_codec(&codec, &answer);
    codec_align(&codec);
    struct message_header header = {MESSAGE_REPLY, .size = body.size};
    bool queued = !reply->body.failed && !body.failed &&
                  bufferevent_write(stream, &header, sizeof header) == 0 &&
                  bufferevent_write(stream, body.data, body.size) == 0;
    buffer_free(&body);
    return queued;
}

static void answer(struct desk *desk, const struct inquiry *inquiry)
{
    struct bufferevent *stream = watchers_admit(desk, inquiry->socket);
    if (!stream) {
        close(inquiry->socket);
        return;
    }
    bufferevent_setcb(stream, NULL, on_sent, on_trouble, NULL);
    watchers_extend(desk, stream);
    struct reply reply = desk_answer(desk, inquiry->target, inquiry->token);
    if (!send_answer(stream, &reply))
        bufferevent_free(stream);
    buffer_free(&reply.body);
}

static void on_doorbell(evutil_socket_t unused, short what, void *context)
{
    (void)unused, (void)what;
    struct desk *desk = context;
    pthread_mutex_lock(&desk->lock);
    struct inquiry *inquiry = desk->inquiries;
    desk->inquiries = NULL;
    desk->inquiry_count = 0;
    pthread_mutex_unlock(&desk->lock);
    for (struct inquiry *next; inquiry; inquiry = next) {
        next = inquiry->next;
        answer(desk, inquiry);
        free(inquiry);
    }
}

int inquiries_init(struct desk *desk, struct muster_error *error)
{
    desk->answerer.adopt = adopt;
    desk->doorbell = evtimer_new(desk->base, on_doorbell, desk);
    return desk->doorbell ? 0 : FAIL_MEMORY(error);
}

void inquiries_free(struct desk *desk)
{
    for (struct inquiry *inquiry = desk->inquiries, *next; inquiry; inquiry = next) {
        next = inquiry->next;
        close(inquiry->socket);
        free(inquiry);
    }
    if (desk->doorbell)
        event_free(desk->doorbell);
}
