! Annotations for rtrace, in Fortran; rtrace.h says what each does. SPDX-License-Identifier: MIT OR Apache-2.0
!
!     gfortran rtrace.f90 rtrace_fortran.c app.f90
!
! Trailing blanks are not part of a name.
module rtrace
  use, intrinsic :: iso_c_binding, only: c_char, c_double, c_float, c_int32_t, c_int64_t
  implicit none
  private
  public :: rtrace_begin, rtrace_end, rtrace_marker, rtrace_counter, rtrace_on, rtrace_off

  interface rtrace_counter
    module procedure count_int32, count_int64, count_float, count_double
  end interface

  abstract interface
    subroutine named(name, length) bind(c)
      import
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int64_t), value :: length
    end subroutine

    subroutine valued(name, length, bits) bind(c)
      import
      character(kind=c_char), intent(in) :: name(*)
      integer(c_int64_t), value :: length, bits
    end subroutine
  end interface

  procedure(named), bind(c) :: rtrace_fortran_begin, rtrace_fortran_end, rtrace_fortran_marker
  procedure(valued), bind(c) :: rtrace_fortran_counter, rtrace_fortran_real_counter

  interface
    subroutine rtrace_on() bind(c, name="rtrace_fortran_on")
    end subroutine

    subroutine rtrace_off() bind(c, name="rtrace_fortran_off")
    end subroutine
  end interface

contains

  subroutine rtrace_begin(name)
    character(*), intent(in) :: name
    call rtrace_fortran_begin(name, len_trim(name, c_int64_t))
  end subroutine

  subroutine rtrace_end(name)
    character(*), intent(in) :: name
    call rtrace_fortran_end(name, len_trim(name, c_int64_t))
  end subroutine

  subroutine rtrace_marker(name)
    character(*), intent(in) :: name
    call rtrace_fortran_marker(name, len_trim(name, c_int64_t))
  end subroutine

  subroutine count_int64(name, value)
    character(*), intent(in) :: name
    integer(c_int64_t), intent(in) :: value
    call rtrace_fortran_counter(name, len_trim(name, c_int64_t), value)
  end subroutine

  subroutine count_int32(name, value)
    character(*), intent(in) :: name
    integer(c_int32_t), intent(in) :: value
    call count_int64(name, int(value, c_int64_t))
  end subroutine

  subroutine count_double(name, value)
    character(*), intent(in) :: name
    real(c_double), intent(in) :: value
    call rtrace_fortran_real_counter(name, len_trim(name, c_int64_t), transfer(value, 0_c_int64_t))
  end subroutine

  subroutine count_float(name, value)
    character(*), intent(in) :: name
    real(c_float), intent(in) :: value
    call count_double(name, real(value, c_double))
  end subroutine

end module
