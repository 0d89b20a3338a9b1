"""The one way in which both engines are timed."""

import statistics
import time

WARM_UP = 10


def median_milliseconds(predict, runs):
    """`predict` goes from arrays on the host to an array on the host, so it returns only when the GPU has finished."""
    for _ in range(min(WARM_UP, runs)):
        predict()
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        predict()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3
