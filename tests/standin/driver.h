// What the parts of the stand-in driver share. They are compiled as one unit.
#pragma once
#include <dlfcn.h>
#include <elf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel.h"

enum { DEVICES = 2, HOST = -1, DRIVER_VERSION = 13000 };

// The values of CUresult.
typedef enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    INVALID_HANDLE = 400,
    ILLEGAL_ADDRESS = 700,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
} Status;

typedef struct Stream Stream;

// One piece of a stream's work.
typedef struct Task {
    Status (*run)(struct Task *);
    struct Task *next;
    Launch launch;
    void *target;
    const void *source;
    size_t size;
    int value;
    // The copy of a pageable source, which the caller may reuse at once.
    char staged[];
} Task;

// Calls run one at a time. This begins one that needs a context, whose GPU it names `device`.
#define CALL(stream, size) \
    __attribute__((cleanup(unlock))) int device = lock(); \
    if (device == HOST) return INVALID_CONTEXT; \
    trace(__func__, device, (uintptr_t)(stream), size)

static int lock(void);
static void unlock(int *device);
static void trace(const char *name, int device, uintptr_t stream, size_t size);
static bool is_skipping(void);

static bool holds(int device, const void *start, size_t size);

static Status submit(int device, Stream *stream, Task *task);
static Status finish_stream(int device, Stream *stream);
static Status finish_device(int device);
static bool capture_forbids(void);
