// Loading a cubin's PTX as a library of the host, and running its threads warp by warp.
#include "driver.h"

enum { MOST_THREADS = 1024, GARBAGE = 0x5A };

// A module has one kernel, so its handle serves for both.
typedef struct {
    int device;
    const Kernel *kernel;
} Module;

static const Elf64_Shdr *ptx_section(const char *cubin) {
    const Elf64_Ehdr *header = (const void *)cubin;
    if (memcmp(cubin, ELFMAG, SELFMAG)) return NULL;
    const Elf64_Shdr *sections = (const void *)(cubin + header->e_shoff);
    const char *names = cubin + sections[header->e_shstrndx].sh_offset;
    for (int number = 0; number < header->e_shnum; number++)
        if (strstr(names + sections[number].sh_name, "nv_debug_ptx_txt")) return &sections[number];
    return NULL;
}

static const Kernel *translate(const char *ptx, size_t size) {
    char path[] = "/tmp/standin-XXXXXX", library[4096] = "", *command;
    FILE *file = fdopen(mkstemp(path), "w");
    fwrite(ptx, 1, size, file);
    fclose(file);
    if (asprintf(&command, "%s %s", getenv("STANDIN_BUILDER"), path) < 0) return NULL;
    FILE *builder = popen(command, "r");
    void *loaded = fgets(library, sizeof library, builder) ? dlopen(library, RTLD_NOW) : NULL;
    pclose(builder);
    unlink(path);
    free(command);
    return loaded ? dlsym(loaded, "kernel") : NULL;
}

Status cuModuleLoadData(Module **module, const char *cubin) {
    CALL(0, 0);
    const Elf64_Shdr *ptx = ptx_section(cubin);
    const Kernel *kernel = ptx ? translate(cubin + ptx->sh_offset, ptx->sh_size) : NULL;
    if (!kernel) return INVALID_IMAGE;
    *module = malloc(sizeof **module);
    **module = (Module){device, kernel};
    return SUCCESS;
}

Status cuModuleGetFunction(Module **function, Module *module, const char *name) {
    *function = module;
    return SUCCESS;
}

static bool may_access(const Launch *launch, uint64_t address, size_t size) {
    const char *fault = address % size ? "misaligned" : "outside the device's allocations";
    if (address % size == 0 && holds(launch->device, (void *)address, size)) return true;
    fprintf(stderr, "stand-in: an access of %zu bytes at %#lx is %s\n", size, address, fault);
    return false;
}

// Exchange values within the team of `lane`, if all of it has come to the same shuffle.
static bool exchange(Thread *warp, Outcome *outcomes, int lane) {
    uint32_t team = warp[lane].shuffle.members;
    if (outcomes[lane] != SHUFFLING || !(team >> lane & 1)) return false;
    for (int each = 0; each < WARP; each++) {
        if (!(team >> each & 1)) continue;
        bool has_come = outcomes[each] == SHUFFLING && warp[each].shuffle.members == team;
        if (!has_come || !(team >> warp[each].shuffle.source & 1)) return false;
    }
    for (int each = 0; each < WARP; each++) {
        if (!(team >> each & 1)) continue;
        warp[each].shuffle.received = warp[warp[each].shuffle.source].shuffle.offered;
        outcomes[each] = RUNNABLE;
    }
    return true;
}

static Status run_warp(const Launch *launch, uint32_t block, uint32_t first) {
    size_t state_size = launch->kernel->state_size;
    uint64_t states[WARP][state_size / sizeof(uint64_t)];
    Thread warp[WARP];
    Outcome outcomes[WARP];
    memset(states, GARBAGE, sizeof states);
    for (int lane = 0; lane < WARP; lane++) {
        warp[lane] = (Thread){launch, block, first + lane, states[lane]};
        outcomes[lane] = first + lane < launch->threads ? RUNNABLE : FINISHED;
    }
    for (;;) {
        bool is_waiting = false, has_exchanged = false;
        for (int lane = WARP; lane--;) {
            if (outcomes[lane] == RUNNABLE) outcomes[lane] = launch->kernel->run(&warp[lane]);
            if (outcomes[lane] == FAULTED) return ILLEGAL_ADDRESS;
            is_waiting |= outcomes[lane] == SHUFFLING;
        }
        if (!is_waiting) return SUCCESS;
        for (int lane = 0; lane < WARP; lane++) has_exchanged |= exchange(warp, outcomes, lane);
        if (has_exchanged) continue;
        fputs("stand-in: a shuffle waits for a thread that will not come\n", stderr);
        return ILLEGAL_ADDRESS;
    }
}

// Backwards, so that a kernel which relies on the order of its threads fails.
static Status run_grid(Task *task) {
    Status status = SUCCESS;
    for (uint32_t block = task->launch.blocks; block--;)
        for (uint32_t warp = (task->launch.threads + WARP - 1) / WARP; warp-- && !status;)
            status = run_warp(&task->launch, block, warp * WARP);
    return status;
}

Status cuLaunchKernel(Module *function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                      unsigned threads, unsigned threads_y, unsigned threads_z,
                      unsigned shared_bytes, Stream *stream, void **arguments, void **extra) {
    CALL(stream, (size_t)blocks * threads);
    if (function->device != device) return INVALID_HANDLE;
    if (blocks < 1 || blocks > INT32_MAX || threads < 1 || threads > MOST_THREADS || extra)
        return INVALID_VALUE;
    if (blocks_y * blocks_z * threads_y * threads_z != 1) return INVALID_VALUE;
    if (is_skipping()) return SUCCESS;
    const Kernel *kernel = function->kernel;
    Task *task = malloc(sizeof *task);
    *task = (Task){.run = run_grid, .launch = {kernel, device, blocks, threads, {}, may_access}};
    for (int number = 0; kernel->parameter_sizes[number]; number++)
        memcpy(&task->launch.arguments[number], arguments[number], kernel->parameter_sizes[number]);
    return submit(device, stream, task);
}
