# A cluster of the kind in the first argument, in which one worker has more to do.
fit_model <- function(seconds) {
  end <- proc.time()[[1]] + seconds
  while (proc.time()[[1]] < end) for (nth in 1:20000) NULL
}
job <- function(part) {
  if (part == 2) fit_model(0.3) else Sys.sleep(0.02)
  numeric(1000 * part)
}
cluster <- parallel::makeCluster(3, type = commandArgs(TRUE)[1])
parallel::clusterExport(cluster, "fit_model")
for (round in 1:5) sizes <- lengths(parallel::clusterApply(cluster, 1:3, job))
parallel::stopCluster(cluster)
cat(sizes, "\n")
