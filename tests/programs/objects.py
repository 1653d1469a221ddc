"""Sends a pickled object and a buffer between two ranks, and writes down what the trace must contain."""

from array import array
from pathlib import Path

from mpi4py import MPI

rank = MPI.COMM_WORLD.rank
comm = MPI.COMM_WORLD.Split(0, -rank)
peer = comm.rank ^ 1
message = {"from": rank, "values": list(range(50))}
status = MPI.Status()
request = comm.isend(message, dest=peer, tag=1)
comm.recv(source=MPI.ANY_SOURCE, status=status)
request.wait()
values = array("d", range(6))
comm.Sendrecv_replace(values, dest=peer, sendtag=2)
comm.Allreduce(MPI.IN_PLACE, values)

Path(f"expected.{rank}").write_text(f"""create [1,0]
send [1,0] peer={peer} tag=1 bytes={len(MPI.pickle.dumps(message))}
recv [1,0] peer={status.source} tag={status.tag} bytes={status.Get_count()}
send [1,0] peer={peer} tag=2 bytes=48
recv [1,0] peer={peer} tag=2 bytes=48
collective [1,0] ALLREDUCE root=NONE sent=48 received=48
""")
