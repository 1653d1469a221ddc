# Three kinds of worker, two of each.
library(parallel)
step <- function(x) x * 2
work <- function(x) step(x)
total <- 0
for (make in list(makeForkCluster, function(n) makePSOCKcluster(n, master = "127.0.0.1"))) {
  cluster <- make(2)
  clusterExport(cluster, "step")
  total <- total + sum(unlist(clusterApply(cluster, 1:6, work)))
  stopCluster(cluster)
  Sys.sleep(0.3)
}
cat(total + sum(unlist(mclapply(1:6, work, mc.cores = 2))), "\n")
