"""Three workers of a pool each get a task. The last takes as many more seconds as the second argument says."""

import multiprocessing
import sys
import time


def extra_work(seconds):
    time.sleep(seconds)


def common_work():
    end = time.monotonic() + 0.6
    while time.monotonic() < end:
        sum(range(10000))


def task(extra):
    extra_work(extra)
    common_work()


if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(3) as pool:
        pool.map(task, [0, 0, float(sys.argv[2])], chunksize=1)
