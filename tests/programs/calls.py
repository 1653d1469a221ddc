"""Each way in which a Python function can begin and end, in threads and workers too."""

import multiprocessing
import threading


def leaf():
    return 1


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def numbers():
    yield leaf()
    yield 2


def fails():
    raise ValueError


def catches():
    try:
        fails()
    except ValueError:
        leaf()


def rtrace_off():
    pass


def rtrace_on():
    pass


class Grid:
    def refine(self):
        return leaf()


def main():
    total = fib(3) + sum(numbers())
    catches()
    rtrace_off()
    fib(5)
    rtrace_on()
    return total + Grid().refine()


def work():
    fib(2)


if __name__ == "__main__":
    print(main())
    kinds = [multiprocessing.get_context(way).Process for way in ("fork", "spawn", "forkserver")]
    for kind in [*kinds, threading.Thread]:
        worker = kind(target=work)
        worker.start()
        worker.join()
    # On a busy machine, multiprocessing's servers would outlive the program long enough to be reported.
    multiprocessing.forkserver._forkserver._stop()
    multiprocessing.resource_tracker._resource_tracker._stop()
