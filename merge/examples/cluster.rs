//! Writes the spools of 4,096 ranks on 64 hosts, with 50 million events, to a folder. The benchmark merges them.

#[path = "../tests/replay/cluster.rs"]
mod cluster;

fn main() {
    let job = cluster::Cluster {
        hosts: 64,
        ranks_a_host: 64,
        steps: 1910,
        period: 1_000_000,
        has_barriers: true,
        error: cluster::skewed,
    };
    job.write(std::env::args_os().nth(1).expect("usage: cluster FOLDER").as_ref());
}
