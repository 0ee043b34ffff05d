"""Setting how much freed memory glibc keeps, which --max-memory could not otherwise count."""

from tensortool.core import system

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# glibc's own bounds on the size of the blocks that it keeps.
_LEAST_BLOCK, _LARGEST_BLOCK = 128 << 10, 32 << 20


def share_among_threads() -> None:
    """Stop it from keeping what each thread has freed, up to 64 MiB, for that thread alone."""
    system.set_malloc_option(_M_ARENA_MAX, 1)


def keep_at_most(size: int) -> None:
    """Have this process keep about `size` of what it frees, and give the rest back.

    Left to itself, glibc may keep less than one file needs, whose pages are then new each time.
    """
    block = min(max(size // 2, _LEAST_BLOCK), _LARGEST_BLOCK)
    system.set_malloc_option(_M_MMAP_THRESHOLD, block)
    system.set_malloc_option(_M_TRIM_THRESHOLD, 2 * block)
