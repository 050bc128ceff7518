#include "worker/core/request.h"

#include <stdlib.h>

struct request *request_new(uint32_t type, uint64_t after)
{
    struct request *request = calloc(1, sizeof *request);
    if (request) {
        request->type = type;
        request->after = after;
    }
    return request;
}

void request_free(struct request *request)
{
    if (!request)
        return;
    buffer_free(&request->body);
    buffer_free(&request->reply);
    free(request);
}

struct request *handle_request_new(uint32_t type, uint64_t after, struct handle_request body)
{
    struct request *request = request_new(type, after);
    if (request) {
        struct codec codec = codec_writer(&request->body);
        handle_request_codec(&codec, &body);
    }
    return request;
}

struct request *attach_request_new(uint32_t type, struct attach_request body)
{
    struct request *request = request_new(type, 0);
    if (request) {
        struct codec codec = codec_writer(&request->body);
        attach_request_codec(&codec, &body);
    }
    return request;
}

struct request *wait_request_new(uint32_t type, uint64_t after, struct wait_request body)
{
    struct request *request = request_new(type, after);
    if (request) {
        struct codec codec = codec_writer(&request->body);
        wait_request_codec(&codec, &body);
    }
    return request;
}

struct request *lost_rows_abort_new(uint32_t handle, uint64_t after, const char *reason)
{
    struct handle_request body = {.handle = handle, .number = 1, .text = reason};
    struct request *request = handle_request_new(REQUEST_ABORT, after, body);
    if (request && request->body.failed) {
        request_free(request);
        return NULL;
    }
    return request;
}
