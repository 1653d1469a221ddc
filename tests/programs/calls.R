# Each way in which an R function can begin and end. With an argument, all is compiled to bytecode first.
leaf <- function() 1
fib <- function(n) if (n < 2) n else fib(n - 1) + fib(n - 2)
fails <- function() stop("no")
tidy <- function() leaf()
guarded <- function() {
  on.exit({ tidy() })
  fails()
}
handler <- function(error) leaf()
catches <- function() tryCatch(guarded(), error = handler)
forces <- function(promise) promise
leaves_early <- function() {
  forces(return(1))
  leaf()
}
area <- function(shape) UseMethod("area")
area.square <- function(shape) NextMethod()
area.default <- function(shape) leaf()
square <- 1
class(square) <- "square"
each <- function(x) leaf()
rtrace_off <- function() NULL
rtrace_on <- function() NULL
unseen <- function() leaf()
pauses <- function() {
  rtrace_off()
  unseen()
  rtrace_on()
  leaf()
}
collects <- function() .Internal(gc(FALSE, FALSE, TRUE))
main <- function() {
  total <- fib(3)
  catches()
  leaves_early()
  area(square)
  lapply(1:2, each)
  pauses()
  collects()
  total + stats::var(c(1, 3))
}
if (length(commandArgs(TRUE))) for (name in ls()) if (is.function(get(name))) assign(name, compiler::cmpfun(get(name)))
cat(main(), "\n")
