// The types and operations in which translated kernels are written.
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "kernel.h"

typedef uint8_t u8, b8, pred;
typedef uint16_t u16, b16;
typedef uint32_t u32, b32;
typedef uint64_t u64, b64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;
typedef _Float16 f16;
typedef float f32;
typedef double f64;

#define AS(type, x) ((union { u64 bits; type value; }){.bits = (x)}.value)
#define BITS(type, x) ((union { u64 bits; type value; }){.value = (x)}.bits)

// Points `at` to `count` elements, which are one access.
#define REACH(type, count, address) \
    type *at = (type *)(address); \
    if (!thread->launch->may_access(thread->launch, (u64)at, count * sizeof(type))) return FAULTED

// Stops the thread until the driver has exchanged its team's values.
#define SHUFFLE(value, partner, limits, members) \
    { \
        __label__ exchanged; \
        offer(thread, value, partner, limits, members); \
        thread->resume = &&exchanged; \
        return SHUFFLING; \
        exchanged:; \
    }

static inline void offer(Thread *thread, u32 value, u32 partner, u32 limits, u32 members) {
    u32 lane = thread->index % WARP, segment = limits >> 8 & 31;
    u32 source = lane ^ (partner & 31), last = (lane & segment) | (limits & 31 & ~segment);
    thread->shuffle.offered = value;
    thread->shuffle.members = members;
    thread->shuffle.in_range = source <= last;
    thread->shuffle.source = source <= last ? source : lane;
}

// A long double holds every 64-bit integer.
static inline s128 saturate(long double value, int bits, bool is_signed) {
    s128 most = ((s128)1 << (bits - is_signed)) - 1, least = is_signed ? -most - 1 : 0;
    return isnan(value) ? 0 : value < least ? least : value > most ? most : (s128)value;
}

static inline s128 extract_field(s128 value, int start, int length, bool is_signed) {
    if (length == 0) return 0;
    int spare = 128 - MIN(length, 64);
    u128 field = (u128)(value >> MIN(start, 64)) << spare;
    return is_signed ? (s128)field >> spare : (s128)(field >> spare);
}

static inline u64 insert_field(u64 field, u64 value, int start, int length) {
    if (start > 63) return value;
    u64 mask = (((u128)1 << MIN(length, 64)) - 1) << start;
    return (value & ~mask) | (field << start & mask);
}

// Each nibble of `choices` picks one of the eight bytes, or with its top bit that byte's sign.
static inline u32 permute(u32 low, u32 high, u32 choices) {
    u32 result = 0;
    for (int place = 0; place < 4; place++, choices >>= 4) {
        s8 byte = ((u64)high << 32 | low) >> 8 * (choices & 7);
        result |= (u32)(u8)(choices & 8 ? byte >> 7 : byte) << 8 * place;
    }
    return result;
}
