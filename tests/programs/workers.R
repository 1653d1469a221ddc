# Spawns two workers, and gives each a vector to sum.
library(Rmpi)
mpi.spawn.Rslaves(nslaves = 2, needlog = FALSE, quiet = TRUE)
mpi.bcast.cmd({
  values <- mpi.recv(double(100), type = 2, source = 0, tag = 41)
  mpi.send(sum(values), type = 2, dest = 0, tag = 42)
})
for (worker in 1:2) mpi.send(as.double(1:(10 * worker)), type = 2, dest = worker, tag = 41)
sums <- sapply(1:2, function(nth) mpi.recv(double(1), type = 2, source = mpi.any.source(), tag = 42))
cat("total", sum(sums), "\n")
invisible(mpi.close.Rslaves(dellog = FALSE))
mpi.quit()
