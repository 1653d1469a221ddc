"""Ranks 0 and 1 each wait for the other's result, and the others wait in a barrier."""

from mpi4py import MPI

world = MPI.COMM_WORLD


def swap_results():
    world.recv(source=1 - world.rank, tag=7)  # the waiting line
    world.send("result", dest=1 - world.rank, tag=7)


world.Barrier()
if world.rank == 0:
    print("ready", flush=True)
if world.rank < 2:
    swap_results()
world.Barrier()
