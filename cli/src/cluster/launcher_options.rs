//! Parses just enough of a launcher's command line to find its hosts and its programs.
//!
//! For Slurm and Hydra nothing is guessed. An option that is not listed, or is abbreviated, makes the whole line
//! unknown. So do the options that give the program another meaning, such as `--bcast`, `--multi-prog`, `--container`
//! and `-configfile`.

use std::{ffi::OsString, path::Path};

/// Options that take no value, or take it in the same word.
const SLURM_FLAGS: &str = "contiguous disable-status exact exclusive hold immediate kill-on-bad-exit label nice no-allocate \
    no-kill oom-kill-step overcommit overlap oversubscribe preserve-env propagate pty quiet quit-on-interrupt reboot \
    resv-ports spread-job unbuffered use-min-nodes verbose wait-for-children whole x11";
/// Options whose value may be the next word.
const SLURM_VALUES: &str = "accel-bind account acctg-freq begin chdir clusters comment constraint core-spec cores-per-socket \
    cpu-bind cpu-freq cpu_bind cpus-per-gpu cpus-per-task deadline dependency distribution epilog error exclude export \
    extra-node-info gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres gres-flags het-group hint input \
    job-name jobid licenses mail-type mail-user mem mem-bind mem-per-cpu mem-per-gpu mincpus mpi msg-timeout network \
    nodefile nodelist nodes ntasks ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode output \
    partition prefer priority profile prolog qos relative reservation signal slurmd-debug sockets-per-node switches \
    task-epilog task-prolog tasks-per-node thread-spec threads threads-per-core time time-min tmp tres-bind tres-per-task \
    wait wckey";
const SLURM_FLAG_LETTERS: &str = "EHlOQsuvXZ";
const SLURM_VALUE_LETTERS: &str = "ABbCcDdeFGiJLMmNnopqrSTtWwx";
/// Short options that may have a value, but only in the same word.
const SLURM_OPTIONAL_LETTERS: &str = "IkK";
const HYDRA_FLAGS: &str = "debug disable-auto-cleanup disable-hostname-propagation disable-x enable-auto-cleanup \
    enable-hostname-propagation enable-x envall envnone genvall genvnone hybrid-hosts l nolocal ordered-output pmi-port \
    prepend-rank prepend-timestamp print-all-exitcodes print-rank-map report-bindings silent-abort skip-launch-node v verbose";
const HYDRA_VALUES: &str = "bind-to binding bootstrap bootstrap-exec demux envlist errfile errfile-pattern f genvlist \
    gpus-per-proc host hostfile hostlist hosts hosts-group iface launcher launcher-exec localhost machine machinefile \
    machinelist machines map-by membind n nameserver np order-nodes outfile outfile-pattern perhost ppn prepend-pattern rmk \
    topolib usize wdir";
const OPEN_MPI_FLAGS: &str = "allow-run-as-root display-allocation display-map nolocal nooversubscribe oversubscribe pernode q \
    quiet report-bindings tag-output timestamp-output use-hwthread-cpus v verbose";

fn is_among(list: &str, name: &str) -> bool {
    list.split_whitespace().any(|known| known == name)
}

/// The number of further words that a long option takes, or `None` if it is unknown.
fn look_up(option: &str, flags: &str, values: &str) -> Option<usize> {
    match option.split_once('=') {
        Some((name, _)) => (is_among(flags, name) || is_among(values, name)).then_some(0),
        None if is_among(flags, option) => Some(0),
        None => is_among(values, option).then_some(1),
    }
}

/// The number of further words that an option of `srun` takes. `next` is the word after it.
pub fn slurm(option: &str, next: &str) -> Option<usize> {
    if let Some(name) = option.strip_prefix("--") {
        return if name.is_empty() {
            (!next.starts_with('-')).then_some(0)
        } else {
            look_up(name, SLURM_FLAGS, SLURM_VALUES)
        };
    }
    let mut rest = option[1..].trim_start_matches(|letter| SLURM_FLAG_LETTERS.contains(letter)).chars();
    match rest.next() {
        None => (option != "-").then_some(0),
        Some(letter) if SLURM_VALUE_LETTERS.contains(letter) => Some(usize::from(rest.next().is_none())),
        Some(letter) => SLURM_OPTIONAL_LETTERS.contains(letter).then_some(0),
    }
}

/// The same for Hydra.
pub fn hydra(option: &str, next: &str) -> Option<usize> {
    match option.trim_start_matches('-') {
        "env" | "genv" => Some(if next.contains('=') { 1 } else { 2 }),
        // After a flag, Hydra takes what follows an equals sign for the next word.
        name => look_up(name, if name.contains('=') { "" } else { HYDRA_FLAGS }, HYDRA_VALUES),
    }
}

/// The same for Open MPI. This is a guess, and serves only to tell where to stop looking for hosts.
pub fn open_mpi(option: &str, next: &str) -> Option<usize> {
    Some(match option.trim_start_matches('-') {
        name if name.ends_with("mca") => 2,
        name => usize::from(!name.contains('=') && !next.starts_with('-') && !is_among(OPEN_MPI_FLAGS, name)),
    })
}

/// The positions of the programs, of which there are several if `:` separates them. `None` if an option is unknown.
pub fn programs(command: &[OsString], values: fn(&str, &str) -> Option<usize>) -> Option<Vec<usize>> {
    let (word, mut positions, mut at) = (|at: usize| command.get(at).map(|word| word.to_string_lossy()), vec![], 1);
    while let Some(current) = word(at) {
        if current.starts_with('-') {
            at += 1 + values(&current, &word(at + 1).unwrap_or_default())?;
        } else {
            // A part of the line that names no program uses the next part's.
            positions.extend((current != ":").then_some(at));
            at += 1 + command[at..].iter().take_while(|&word| word != ":").count();
        }
    }
    Some(positions)
}

fn is_other(host: &str, this_host: &str) -> bool {
    !["localhost", "127.0.0.1", this_host].contains(&host.split(':').next().unwrap_or(host))
}

/// Each line of a host file starts with a host. A file that cannot be read is assumed to name other hosts.
pub fn lists_other_hosts(file: &Path, this_host: &str) -> bool {
    let hosts = |text: String| {
        text.lines()
            .filter_map(|line| line.split('#').next()?.split_whitespace().next())
            .any(|host| is_other(host, this_host))
    };
    !file.is_file() || std::fs::read_to_string(file).map_or(true, hosts)
}

/// Whether an `mpirun` is given any host other than this one.
pub fn name_other_hosts(command: &[OsString], this_host: &str) -> bool {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    words.array_windows().filter(|[option, _]| option.starts_with('-')).any(|[option, next]| {
        let (name, value) = option.split_once('=').unwrap_or((option, next));
        match &*name.trim_start_matches('-').to_lowercase() {
            "configfile" => std::fs::read_to_string(value).is_ok_and(|text| {
                let words: Vec<_> = text
                    .split_whitespace()
                    .filter(|word| !word.to_lowercase().contains("configfile"))
                    .map(Into::into)
                    .collect();
                name_other_hosts(&words, this_host)
            }),
            "h" | "host" | "hosts" | "hostlist" | "hosts-group" | "machines" | "machinelist" => {
                value.split(',').any(|host| is_other(host, this_host))
            }
            name => {
                is_among("f hostfile machine machinefile rankfile rf default-hostfile", name)
                    && lists_other_hosts(value.as_ref(), this_host)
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
            Some(vec![12, 18])
        );
        assert_eq!(programs(&words("mpirun -l -genv A env -env B=1 -n 2 ./a : -np 1 b c"), hydra), Some(vec![9, 13]));
        assert_eq!(programs(&words("srun --whole -D dir -n1 : -n1 -- python3 ./s.py"), slurm), Some(vec![8]));
    }

    #[test]
    fn nothing_is_guessed() {
        for option in
            ["--excl", "--bcast", "--bcast=/x", "--multi-prog", "--container=x", "--new", "--new=1", "-uY", "-"]
        {
            assert_eq!(programs(&words(&format!("srun {option} a b")), slurm), None, "{option}");
        }
        for option in ["-configfile", "-gtool", "-new", "-l=a", "-genv=A"] {
            assert_eq!(programs(&words(&format!("mpirun {option} a b")), hydra), None, "{option}");
        }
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
