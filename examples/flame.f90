! The program of docs/tutorial.md: a toy model of burning particles, which is slower than it should be.
module particles
  implicit none
  integer, parameter :: total = 20000
  real(8) :: position(total), fuel(total)

contains

  ! Moves this rank's particles with the flow.
  subroutine move(first, last, stride)
    integer, intent(in) :: first, last, stride
    integer :: i, substep
    do i = first, last, stride
      do substep = 1, 10
        position(i) = position(i) + 1d-7 * sin(position(i))
      end do
    end do
  end subroutine

  ! Burns their fuel. The chemistry is stiff in the flame, at positions below 0.4, and needs many small steps there.
  subroutine react(first, last, stride)
    integer, intent(in) :: first, last, stride
    integer :: i, substep, substeps
    do i = first, last, stride
      substeps = merge(500, 2, position(i) < 0.4d0)
      do substep = 1, substeps
        fuel(i) = fuel(i) - 0.01d0 / substeps * fuel(i) * exp(-fuel(i))
      end do
    end do
  end subroutine

end module

program flame
  use mpi_f08
  use particles
  implicit none
  integer :: rank, ranks, first, last, stride, step, i
  real(8) :: own_fuel, all_fuel

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  position = [(dble(i) / total, i = 1, total)]
  fuel = 1

  ! The particles of this rank.
  first = rank * total / ranks + 1
  last = (rank + 1) * total / ranks
  stride = 1

  do step = 1, 20
    call move(first, last, stride)
    call react(first, last, stride)
    own_fuel = sum(fuel(first:last:stride))
    call MPI_Allreduce(own_fuel, all_fuel, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
  end do

  if (rank == 0) print '(a, f6.4)', 'fuel left: ', all_fuel / total
  call MPI_Finalize()
end program
