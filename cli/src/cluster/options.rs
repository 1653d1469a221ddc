//! Enough of the launchers' command lines to tell their hosts, and their options from their programs.

use std::{ffi::OsString, path::Path};

/// All others take a value.
const SLURM_FLAGS: &str = "bcast compress contiguous disable-status exact exclusive hold immediate interactive \
    kill-on-bad-exit label nice no-allocate no-kill overcommit overlap oversubscribe preserve-env propagate pty quiet \
    quit-on-interrupt reboot send-libs spread-job test-only unbuffered use-min-nodes verbose x11";
const SLURM_LETTERS: &str = "EHlOQsuvXZ";
/// These may have a value, but only in the same word.
const SLURM_OPTIONAL: &str = "IkK";
const HYDRA_FLAGS: &str = "disable-auto-cleanup disable-hostname-propagation disable-x enable-auto-cleanup \
    enable-hostname-propagation enable-x envall envnone genvall genvnone hybrid-hosts l nolocal ordered-output \
    prepend-rank print-all-exitcodes print-rank-map profile v verbose";
const OPEN_MPI_FLAGS: &str = "allow-run-as-root display-allocation display-map nolocal nooversubscribe oversubscribe pernode q \
    quiet report-bindings tag-output timestamp-output use-hwthread-cpus v verbose";

fn is_among(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|known| known == name)
}

/// The words that an option has after it, given the next.
pub fn slurm(option: &str, _: &str) -> usize {
    match option.strip_prefix("--") {
        Some(name) => usize::from(!name.is_empty() && !name.contains('=') && !is_among(SLURM_FLAGS, name)),
        None => {
            let rest = option[1..].trim_start_matches(|letter| SLURM_LETTERS.contains(letter));
            usize::from(rest.len() == 1 && !SLURM_OPTIONAL.contains(rest))
        }
    }
}

pub fn hydra(option: &str, next: &str) -> usize {
    match option.trim_start_matches('-') {
        "env" | "genv" if !next.contains('=') => 2,
        name => usize::from(!name.contains('=') && !is_among(HYDRA_FLAGS, name)),
    }
}

pub fn open_mpi(option: &str, next: &str) -> usize {
    match option.trim_start_matches('-') {
        name if name.ends_with("mca") => 2,
        name => usize::from(!name.contains('=') && !next.starts_with('-') && !is_among(OPEN_MPI_FLAGS, name)),
    }
}

/// The places of the programs, of which there are several if `:` stands between them.
pub fn programs(command: &[OsString], values: fn(&str, &str) -> usize) -> Vec<usize> {
    let (word, mut places, mut at) = (|at: usize| command.get(at).map(|word| word.to_string_lossy()), vec![], 1);
    while let Some(own) = word(at) {
        if own.starts_with('-') {
            at += 1 + values(&own, &word(at + 1).unwrap_or_default());
        } else {
            places.push(at);
            at += 1 + command[at..].iter().take_while(|&word| word != ":").count();
        }
    }
    places
}

fn is_other(host: &str, own: &str) -> bool {
    !["localhost", "127.0.0.1", own].contains(&host.split(':').next().unwrap_or(host))
}

/// Each line starts with a host. What cannot be read may name any.
pub fn lists_other_hosts(file: &Path, own: &str) -> bool {
    let hosts = |text: String| {
        text.lines()
            .filter_map(|line| line.split('#').next()?.split_whitespace().next())
            .any(|host| is_other(host, own))
    };
    !file.is_file() || std::fs::read_to_string(file).map_or(true, hosts)
}

/// Whether an `mpirun` is given another host than `own`.
pub fn name_other_hosts(command: &[OsString], own: &str) -> bool {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    words.array_windows().filter(|[option, _]| option.starts_with('-')).any(|[option, next]| {
        let (name, value) = option.split_once('=').unwrap_or((option, next));
        match name.trim_start_matches('-') {
            "H" | "host" | "hosts" | "hostlist" => value.split(',').any(|host| is_other(host, own)),
            name => {
                is_among("f hostfile machinefile rankfile rf default-hostfile", name)
                    && lists_other_hosts(value.as_ref(), own)
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn programs_are_told_from_the_values_of_options() {
        assert_eq!(
            programs(&words("srun -J test -n4 -ul -K --mpi pmix --overlap --time=3 -uN 2 ./a -n x : -n 1 b"), slurm),
            [12, 18]
        );
        assert_eq!(programs(&words("mpirun -l -genv A env -env B=1 -n 2 ./a : -np 1 b c"), hydra), [9, 13]);
    }

    #[test]
    fn only_other_hosts_count() {
        let lines = ["mpirun -H a:2,localhost x", "mpirun --host a,b x", "mpirun -n 2 x", "mpirun --hostfile=h x"];
        assert_eq!(lines.map(|line| name_other_hosts(&words(line), "a")), [false, true, false, true]);
        let file = tempfile::NamedTempFile::new().unwrap();
        for (text, expected) in [("# b\r\nlocalhost slots=8\r\n\r\na:2", false), ("a\nb # c", true)] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(lists_other_hosts(file.path(), "a"), expected);
        }
    }
}
