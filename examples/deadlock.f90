! The program of docs/inspect.md: two ranks that both receive before they send, and so hang until they are killed.
program deadlock
  use mpi_f08
  implicit none
  integer :: rank, received

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Recv(received, 1, MPI_INTEGER, 1 - rank, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
  call MPI_Send(rank, 1, MPI_INTEGER, 1 - rank, 7, MPI_COMM_WORLD)
  call MPI_Finalize()
end program
