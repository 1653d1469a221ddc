# Two workers of a cluster each get a task. The second takes a second and a half longer.
library(parallel)
extra_work <- function() {
  end <- Sys.time() + 1.5
  while (Sys.time() < end) for (step in 1:100000) NULL
}
common_work <- function() Sys.sleep(0.5)
task <- function(number) {
  if (number == 2) extra_work()
  common_work()
}
cluster <- if (commandArgs(TRUE)[1] == "fork") makeForkCluster(2) else makePSOCKcluster(2, master = "127.0.0.1")
clusterExport(cluster, c("extra_work", "common_work"))
invisible(clusterApply(cluster, 1:2, task))
stopCluster(cluster)
