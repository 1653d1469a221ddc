! The program of docs/annotations.md: marks two phases of a loop as regions, and records a counter.
program phases
  use rtrace
  implicit none
  real(8) :: field(1000000), residual
  integer :: step

  call random_number(field)
  do step = 1, 10
    call rtrace_begin('smooth')
    field = cos(field)
    call rtrace_end('smooth')

    call rtrace_begin('check')
    residual = maxval(field) - minval(field)
    call rtrace_end('check')
    call rtrace_counter('residual', residual)
  end do
end program
