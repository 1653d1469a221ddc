//! Options from a TOML file, as editors save it.

use rtrace_tests::{Outcome, Scene};
use std::fs;

const CONFIG: &str = "# Réglages\noutput = \"résultat\"\nfunction = [\"leaf\", \"*round*\"]\nexclude = \"all_*\"\n\
                      max-depth = 1\nforce = true\nsched = false\nmetrics = [\"page-faults\"]\nbudget = \"50%\"\n";

fn run(scene: &Scene, config: impl AsRef<[u8]>, options: &str) -> Outcome {
    fs::write(scene.path("réglages.toml"), config).unwrap();
    scene.run(&format!("rtrace run --config réglages.toml {options} ./app 1 2"))
}

#[test]
fn every_way_of_saving_it_gives_the_same_and_the_command_line_wins() {
    let scene = Scene::default();
    scene.compile("gcc", "hot.c", "-O2 && ln -s résultat out");
    for config in [CONFIG.into(), CONFIG.replace('\n', "\r\n"), format!("\u{feff}{CONFIG}"), CONFIG.trim_end().into()] {
        run(&scene, config, "").is_clean().says("résultat/traces.otf2");
        assert_eq!(
            (scene.archive().outline(0).as_str(), scene.archive().metric(0, "page-faults").len()),
            ("round_of_work", 2)
        );
    }
    run(&scene, CONFIG, "--max-depth 3 -f main --force").is_clean();
    assert_eq!(scene.archive().outline(0), "main[round_of_work[leaf leaf]]");
}

#[test]
fn every_option_has_a_key() {
    let scene = Scene::default();
    let keys = run(&scene, "what = 1", "").exits(125).stderr;
    let help = scene.run("rtrace run --help").stdout;
    let options =
        help.lines().filter_map(|line| line.trim_start().strip_prefix('-')?.split_once('-')?.1.split(' ').next());
    let options: Vec<_> = options
        .map(|option| option.trim_matches(['-', '.']))
        .filter(|&long| long != "config" && long != "help")
        .collect();
    assert!(options.len() > 10 && options.iter().all(|option| keys.contains(option)), "{options:?} {keys}");
}

#[test]
fn an_error_names_its_line_and_the_job_does_not_start() {
    let scene = Scene::default();
    let utf16: Vec<u8> = "\u{feff}force = true".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (config, complaint) in [
        (
            &b"force = true\r\n\r\nmax_depth = 2"[..],
            "réglages.toml: line 3: unknown key \"max_depth\"; the keys are output,",
        ),
        (b"\n[run]\nforce = true", "line 2: unknown key \"run\""),
        (b"config = 'other.toml'", "line 1: unknown key \"config\""),
        (b"\nforce = 'yes'", "line 2: force must be true or false"),
        (b"max-depth = [1]", "line 1: max-depth must be a string or a number"),
        (b"\n\nbudget = 0.05", "line 3: budget: it must be from 0.01% to 100%"),
        (b"function = ['a', 'b[']", "line 1: function: unclosed character class"),
        (b"\nfunction = solve", "line 2"),
        (b"sched = true\nprofile = true", "line 2: profile: an argument cannot be used with"),
        (b"function = 'r\xe9soudre'", "not UTF-8"),
        (&utf16, "not UTF-8"),
    ] {
        assert_eq!(run(&scene, config, "").exits(125).says(complaint).stdout, "");
    }
    scene.run("rtrace run --config /dev/zero true").exits(125).says("larger than 1 MiB");
    scene.run("rtrace run --config missing true").exits(125).says("missing: cannot read it");
}

#[test]
fn the_file_can_say_what_to_attach_to() {
    let scene = Scene::default();
    let attach = |config: &str| {
        scene.run(&format!(
            "echo '{config}' > a.toml; PATH=$(dirname $(which rtrace)) rtrace attach -o out --config a.toml"
        ))
    };
    attach("job = 999").exits(125).says("squeue");
    attach("pid = 99999999").exits(125).says("99999999");
    attach("sched = true").exits(125).says("attach needs --pid or --job");
}
