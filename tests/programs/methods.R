# Each way in which S4 and reference classes dispatch. With an argument, `main` then repeats for that many seconds.
leaf <- function() for (step in seq_len(steps)) NULL
steps <- 1
setClass("Shape", representation(side = "numeric"))
setClass("Square", contains = "Shape")
invisible({
  setGeneric("area", function(shape, ...) standardGeneric("area"))
  setGeneric("fits", function(inner, outer) leaf())
})
setMethod("area", "Shape", function(shape, ...) leaf())
# The extra argument makes R wrap the body in `.local`.
setMethod("area", "Square", function(shape, scale = 1) callNextMethod(shape))
setMethod("fits", c("Square", "Shape"), function(inner, outer) leaf())
setMethod("Arith", c("Shape", "Shape"), function(e1, e2) leaf())
setMethod("length", "Shape", function(x) leaf())
setMethod("unlist", "Shape", function(x, recursive, use.names) leaf())
Account <- suppressMessages(setRefClass("Account", methods = list(pay = function() leaf())))
Savings <- suppressMessages(setRefClass("Savings", contains = "Account", methods = list(pay = function() callSuper())))
shape <- new("Shape")
square <- new("Square")
savings <- Savings$new()
main <- function() {
  area(square)
  do.call(area, list(shape))
  fits(square, square)
  fits(1, 2)
  square + shape
  length(square)
  unlist(square)
  savings$pay()
}
# The second round finds the inherited methods in R's caches.
main()
main()
steps <- 10^5
end <- Sys.time() + sum(as.numeric(commandArgs(TRUE)))
while (Sys.time() < end) main()
