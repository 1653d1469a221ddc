"""Rank 0 is late, and the other rank waits for it in mpi4py's `recv`."""

import time

from mpi4py import MPI

world = MPI.COMM_WORLD


def load_input():
    time.sleep(1)


def exchange():
    if world.rank == 0:
        world.send("input", 1)
    else:
        world.recv(source=0)  # the waiting line


world.Barrier()
if world.rank == 0:
    load_input()
exchange()
