! The same calls through each of Fortran's three bindings: -DHEADER, -DMODULE or neither for mpi_f08.
program bindings
#if defined(HEADER)
  implicit none
  include 'mpif.h'
#elif defined(MODULE)
  use mpi
  implicit none
#else
  use mpi_f08
  implicit none
#endif
#if defined(HEADER) || defined(MODULE)
  integer :: reversed, requests(2)
#else
  type(MPI_Comm) :: reversed
  type(MPI_Request) :: requests(2)
#endif
  integer :: error, rank, peer, bytes
  integer(kind=MPI_ADDRESS_KIND) :: largest_tag
  logical :: found
  double precision :: halo(10), ghost(20)

  halo = 0
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, largest_tag, found, error)
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, reversed, error)
  call MPI_Comm_rank(reversed, peer, error)
  peer = 1 - peer
  call MPI_Irecv(ghost, 20, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 4, reversed, requests(1), error)
  call MPI_Isend(halo, 10, MPI_DOUBLE_PRECISION, peer, 4, reversed, requests(2), error)
  call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
  call MPI_Allgatherv(halo, rank + 1, MPI_DOUBLE_PRECISION, ghost, [1, 2], [0, 1], MPI_DOUBLE_PRECISION, MPI_COMM_WORLD, error)
  call MPI_Allreduce(MPI_IN_PLACE, halo, 3, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  call MPI_Type_size(MPI_DOUBLE_PRECISION, bytes, error)
  if (rank == 0) print '(a,i0,a,i0)', 'peer=', peer, ' tag=4 bytes=', 10 * bytes
  call MPI_Finalize(error)
end program
