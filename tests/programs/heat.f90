! A module, an external procedure, and each annotation.
module heat
contains
  subroutine Diffuse(steps)
    use rtrace
    integer, intent(in) :: steps
    character(20) :: padded = "stencil"
    call rtrace_begin(padded)
    call rtrace_counter("steps", steps)
    call rtrace_counter("residual", 0.25d0)
    call rtrace_marker("checkpoint")
    call rtrace_end("stencil")
  end subroutine
end module

subroutine Report
  print *, "done"
end subroutine

program app
  use heat
  use rtrace
  call Diffuse(-3)
  call rtrace_off()
  call Diffuse(4)
  call rtrace_on()
  call Report
end program
