"""Each rank writes its row of a dataset through MPI-IO, and then reads another's."""

import h5py
import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
with h5py.File("data/field.h5", "w", driver="mpio", comm=world) as file:
    field = file.create_dataset("field", (world.size, 50_000), dtype="f8")
    with field.collective:
        field[world.rank] = numpy.full(50_000, world.rank, dtype="f8")
with h5py.File("data/field.h5", "r", driver="mpio", comm=world) as file:
    assert file["field"][world.size - 1 - world.rank][7] == world.size - 1 - world.rank
