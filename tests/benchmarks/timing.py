"""Timing several contenders side by side on a noisy machine."""

import time

# Long enough for the idle threads of torch and OpenCV to stop spinning.
PAUSE = 0.05


def best_times(contenders, rounds=9, seconds_each=0.04):
    """Return each contender's best time in seconds. They take turns, each for a short burst."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(PAUSE)
            deadline = time.perf_counter() + seconds_each
            while time.perf_counter() < deadline:
                start = time.perf_counter()
                run()
                best[name] = min(best[name], time.perf_counter() - start)
    return best
