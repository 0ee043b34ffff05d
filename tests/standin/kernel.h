// What the driver and a translated kernel know of each other.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WARP = 32, MOST_PARAMETERS = 32 };

typedef enum { RUNNABLE, SHUFFLING, FINISHED, FAULTED } Outcome;
typedef struct Thread Thread;

typedef struct {
    // Runs a thread until it ends or has to wait for others.
    Outcome (*run)(Thread *);
    size_t state_size;
    // In bytes, and zero after the last.
    size_t parameter_sizes[MOST_PARAMETERS];
} Kernel;

typedef struct Launch {
    const Kernel *kernel;
    int device;
    uint32_t blocks, threads;
    uint64_t arguments[MOST_PARAMETERS];
    bool (*may_access)(const struct Launch *, uint64_t address, size_t size);
} Launch;

struct Thread {
    const Launch *launch;
    uint32_t block, index;
    // Its registers, and the label at which it goes on.
    void *state, *resume;
    struct { uint32_t offered, received, source, members; bool in_range; } shuffle;
};
