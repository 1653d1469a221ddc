"""Each case prints the ids of a process and a thread, and then blocks or stays busy. Comments mark lines for tests."""

import ctypes
import gc
import json
import multiprocessing
import os
import sys
import threading


def announce():
    os.write(1, b"%d %d\n" % (os.getpid(), ctypes.CDLL(None).gettid()))


def block():  # block is defined
    announce()
    os.read(0, 1)  # block waits


class Grid:
    def __init__(self):  # init is defined
        for _ in größe():  # init loops
            pass


def größe():  # generator is defined
    yield 1
    json.loads("1", parse_int=步)  # generator calls


def 步(_):  # step is defined
    block()  # step calls


def nested():  # nested is defined
    Grid()  # nested calls


def thread():
    worker = threading.Thread(target=block)
    worker.start()
    worker.join()


def fork():
    child = multiprocessing.get_context("fork").Process(target=block)
    child.start()
    child.join()


def fork_in_thread():
    worker = threading.Thread(target=fork)
    worker.start()
    worker.join()


def deep(levels=899):
    deep(levels - 1) if levels else block()


def reuse():
    scope = {"block": block}
    for nth in range(20):
        exec(f"def made_{nth:02}(): block()", scope)
        scope.pop(f"made_{nth:02}")()
        gc.collect()


def a():
    a1()


def a1():
    return 1


def b():
    for _ in b1():
        pass


def b1():
    yield 1
    yield 2


def c():
    c1()


def c1():
    return 2


def busy():
    announce()
    while True:
        a()
        b()
        c()


globals()[sys.argv[1]]()  # the case is called
