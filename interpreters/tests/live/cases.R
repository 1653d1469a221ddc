# Each case prints the ids of a process and a thread, and then blocks or stays busy.

announce <- function() cat(sprintf("%d %d\n", Sys.getpid(), Sys.getpid()))

block <- function(...) {
    announce()
    Sys.sleep(600)
}

print.grid <- function(x) tools$step()
tools <- list(step = function() do.call(function() stats::optimize(block, c(0, 1)), list()))
show <- function(x) print(structure(x, class = "grid"))
nested <- function() tryCatch(suppressWarnings(sapply(1, show)), error = identity)

fork <- function() parallel::mccollect(parallel::mcparallel(block()))

a1 <- function() 1
a <- function() a1()
b1 <- function() 2
b <- function() b1()
lazy <- function(x) x
busy <- function() {
    announce()
    repeat {
        a()
        b()
        lazy(b1())
    }
}

switch(commandArgs(TRUE), nested = nested(), fork = fork(), busy = busy())
