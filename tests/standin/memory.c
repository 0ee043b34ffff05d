// Allocations on the devices and pinned ones on the host, and copies between them.
#include "driver.h"

// Fresh memory is filled with POISON, so that an output which nothing writes is seen. Larger
// allocations stay untouched, and so cost nothing.
enum { POISON = 0xA5, MOST_POISONED = 64 << 20 };
// The value of CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL.
enum { DEVICE_ORDINAL = 9 };
static const size_t capacity = (size_t)80 << 30;

typedef struct Allocation {
    char *start;
    size_t size;
    int device;
    struct Allocation *next;
} Allocation;

static Allocation *allocations;

// What is found moves to the front, as a kernel asks about the same few again and again.
static Allocation *find(const char *address) {
    for (Allocation **link = &allocations, *each; (each = *link); link = &each->next) {
        if (address < each->start || address >= each->start + each->size) continue;
        *link = each->next;
        each->next = allocations;
        return allocations = each;
    }
    return NULL;
}

static bool holds(int device, const void *start, size_t size) {
    Allocation *found = find(start);
    return found && found->device == device && (char *)start + size <= found->start + found->size;
}

static size_t available(int device) {
    size_t left = capacity;
    for (Allocation *each = allocations; each; each = each->next)
        if (each->device == device) left -= each->size;
    return left;
}

static Status allocate(int device, char **start, size_t size) {
    if (capture_forbids()) return CAPTURE_UNSUPPORTED;
    if (size == 0) return INVALID_VALUE;
    if (size > available(device)) return OUT_OF_MEMORY;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *start = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (*start == MAP_FAILED) return OUT_OF_MEMORY;
    if (size <= MOST_POISONED && !is_skipping()) memset(*start, POISON, size);
    Allocation *new = malloc(sizeof *new);
    *new = (Allocation){*start, size, device, allocations};
    allocations = new;
    return SUCCESS;
}

// It waits for the device, and so needs no context of the caller's.
static Status release(const char *name, char *start) {
    __attribute__((cleanup(unlock))) int current = lock();
    if (life != STARTED) return NOT_INITIALIZED;
    if (capture_forbids()) return CAPTURE_UNSUPPORTED;
    Allocation *found = find(start);
    if (!found || found->start != start) return INVALID_VALUE;
    trace(name, found->device, 0, found->size);
    Status status = finish_device(found->device == HOST ? current : found->device);
    allocations = find(start)->next;
    munmap(start, found->size);
    free(found);
    return status;
}

Status cuMemAlloc(char **start, size_t size) {
    CALL(0, size);
    return allocate(device, start, size);
}

Status cuMemHostAlloc(char **start, size_t size, unsigned flags) {
    CALL(0, size);
    return allocate(HOST, start, size);
}

Status cuMemFree(char *start) { return release(__func__, start); }

Status cuMemFreeHost(char *start) { return release(__func__, start); }

Status cuMemGetInfo(size_t *left, size_t *total) {
    CALL(0, 0);
    *left = available(device);
    *total = capacity;
    return SUCCESS;
}

Status cuPointerGetAttribute(int *value, int attribute, char *address) {
    __attribute__((cleanup(unlock))) int current = lock();
    Allocation *found = find(address);
    if (!found || attribute != DEVICE_ORDINAL) return INVALID_VALUE;
    *value = found->device == HOST ? 0 : found->device;
    return SUCCESS;
}

static Status copy(Task *task) {
    memcpy(task->target, task->source, task->size);
    return SUCCESS;
}

static Status fill(Task *task) {
    memset(task->target, task->value, task->size);
    return SUCCESS;
}

static Status submit_copy(int device, Stream *stream, void *target, const void *source,
                          size_t size, bool is_staged) {
    if (is_skipping()) return SUCCESS;
    Task *task = malloc(sizeof *task + is_staged * size);
    *task = (Task){.run = copy, .target = target, .source = source, .size = size};
    if (is_staged) task->source = memcpy(task->staged, source, size);
    return submit(device, stream, task);
}

Status cuMemcpyHtoDAsync(char *target, const char *source, size_t size, Stream *stream) {
    CALL(stream, size);
    if (!holds(device, target, size)) return INVALID_VALUE;
    bool is_pageable = !holds(HOST, source, size);
    if (is_pageable) trace("pageable", device, (uintptr_t)stream, size);
    return submit_copy(device, stream, target, source, size, is_pageable);
}

Status cuMemcpyDtoHAsync(char *target, const char *source, size_t size, Stream *stream) {
    CALL(stream, size);
    if (!holds(device, source, size)) return INVALID_VALUE;
    Status status = submit_copy(device, stream, target, source, size, false);
    if (status || holds(HOST, target, size)) return status;
    trace("pageable", device, (uintptr_t)stream, size);
    return finish_stream(device, stream);
}

Status cuMemsetD8Async(char *target, unsigned char value, size_t size, Stream *stream) {
    CALL(stream, size);
    if (!holds(device, target, size)) return INVALID_VALUE;
    if (is_skipping()) return SUCCESS;
    Task *task = malloc(sizeof *task);
    *task = (Task){.run = fill, .target = target, .size = size, .value = value};
    return submit(device, stream, task);
}

Status cuStreamSynchronize(Stream *stream);

Status cuMemcpyHtoD(char *target, const char *source, size_t size) {
    return cuMemcpyHtoDAsync(target, source, size, NULL) ?: cuStreamSynchronize(NULL);
}

Status cuMemcpyDtoH(char *target, const char *source, size_t size) {
    return cuMemcpyDtoHAsync(target, source, size, NULL) ?: cuStreamSynchronize(NULL);
}
