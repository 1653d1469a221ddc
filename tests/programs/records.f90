! Writes a formatted, an unformatted and a direct-access file, and reads two of them back.
program records
  implicit none
  real(8) :: field(30000)
  integer :: step
  field = 1
  open(10, file='data/formatted')
  open(11, file='data/unformatted', form='unformatted')
  open(12, file='data/direct', access='direct', recl=800)
  do step = 1, 200
    write(10, *) step, field(1:20)
    if (mod(step, 50) == 0) flush(10)
    if (mod(step, 20) == 0) write(11) field
    write(12, rec=201 - step) field(1:100)
  end do
  rewind(11)
  read(11) field
  read(12, rec=7) field(1:100)
  print *, sum(field)
end program
