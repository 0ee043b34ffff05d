// Streams, which run their tasks only when they are waited for, and graphs captured from them.
#include "driver.h"

// Handles up to this one name a default stream. No stream waits for another.
enum { LAST_DEFAULT_HANDLE = 2 };
// The value of CU_STREAM_CAPTURE_MODE_RELAXED.
enum { RELAXED = 2 };

// A graph is the stream that took the tasks in place of the captured one.
struct Stream {
    int device;
    Task *first, *last;
    Stream *graph, *next;
};

static Stream defaults[DEVICES] = {{.device = 0, .next = &defaults[1]}, {.device = 1}};
static Stream *streams = defaults;
static _Thread_local int capture_mode;

static Stream *resolve(int device, Stream *handle) {
    if ((uintptr_t)handle <= LAST_DEFAULT_HANDLE) return &defaults[device];
    for (Stream *each = streams; each; each = each->next)
        if (each == handle && each->device == device) return each;
    return NULL;
}

#define RESOLVE(stream) \
    if (!(stream = resolve(device, stream))) return INVALID_HANDLE

// During a capture, only a relaxed thread may allocate, free or wait.
static bool capture_forbids(void) {
    for (Stream *each = streams; each; each = each->next)
        if (each->graph) return capture_mode != RELAXED;
    return false;
}

static Status submit(int device, Stream *stream, Task *task) {
    RESOLVE(stream);
    if (stream->graph) stream = stream->graph;
    task->next = NULL;
    *(stream->first ? &stream->last->next : &stream->first) = task;
    stream->last = task;
    return SUCCESS;
}

static Status finish_stream(int device, Stream *stream) {
    RESOLVE(stream);
    if (stream->graph || capture_forbids()) return CAPTURE_UNSUPPORTED;
    Status status = SUCCESS;
    for (Task *task; (task = stream->first); free(task)) {
        stream->first = task->next;
        status = status ?: task->run(task);
    }
    return status;
}

static Status finish_device(int device) {
    Status status = SUCCESS;
    for (Stream *each = streams; each; each = each->next)
        if (each->device == device) status = finish_stream(device, each) ?: status;
    return status;
}

Status cuStreamCreate(Stream **stream, unsigned flags) {
    CALL(0, 0);
    *stream = malloc(sizeof **stream);
    **stream = (Stream){.device = device, .next = streams};
    streams = *stream;
    return SUCCESS;
}

Status cuStreamSynchronize(Stream *stream) {
    CALL(stream, 0);
    return finish_stream(device, stream);
}

Status cuCtxSynchronize(void) {
    CALL(0, 0);
    return finish_device(device);
}

Status cuThreadExchangeStreamCaptureMode(int *mode) {
    int earlier = capture_mode;
    capture_mode = *mode;
    *mode = earlier;
    return SUCCESS;
}

Status cuStreamIsCapturing(Stream *stream, int *is_capturing) {
    CALL(stream, 0);
    RESOLVE(stream);
    *is_capturing = stream->graph != NULL;
    return SUCCESS;
}

Status cuStreamBeginCapture(Stream *stream, int mode) {
    CALL(stream, 0);
    RESOLVE(stream);
    stream->graph = calloc(1, sizeof *stream);
    return SUCCESS;
}

Status cuStreamEndCapture(Stream *stream, Stream **graph) {
    CALL(stream, 0);
    RESOLVE(stream);
    *graph = stream->graph;
    stream->graph = NULL;
    return SUCCESS;
}

Status cuGraphInstantiateWithFlags(Stream **executable, Stream *graph, uint64_t flags) {
    *executable = graph;
    return SUCCESS;
}

Status cuGraphLaunch(Stream *graph, Stream *stream) {
    CALL(stream, 0);
    Status status = SUCCESS;
    for (Task *each = graph->first; each && !status; each = each->next)
        status = submit(device, stream, memcpy(malloc(sizeof *each), each, sizeof *each));
    return status;
}
