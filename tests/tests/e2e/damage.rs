//! Spools that are cut short or corrupt.

use rtrace_tests::{Mpi, Outcome, Rng, Scene};

#[test]
fn an_empty_spool_recovers() {
    let scene = Scene::default();
    scene.run("mkdir out; touch out/rtrace.spool; rtrace recover out").exits(0).says("cut short");
    assert_eq!(scene.archive().events.len(), 2);
}

#[test]
fn damaged_spools_give_an_archive_or_a_message() {
    let (scene, mpi, mut rng) = (Scene::default(), Mpi::OpenMpi4, Rng(9));
    let mut samples = vec![];
    let mut keep =
        |outcome: Outcome| _ = (outcome.exits(0), samples.push(std::fs::read(scene.path("out/rtrace.spool")).unwrap()));
    for source in ["communicators.c", "point_to_point.c", "one_sided.c"] {
        keep(
            scene
                .build(mpi, source, "")
                .trace(&format!("--keep-spool --metrics cpu-time -f main {} ./app", mpi.launcher(4))),
        );
    }
    keep(scene.trace(&format!("--keep-spool --fast {} ./app", mpi.launcher(4))));
    keep(scene.compile("gcc", "teams.c", "-fopenmp").trace("--keep-spool --sched -f '*' ./app"));
    keep(scene.compile("gcc", "annotated.c", "").trace("--keep-spool ./app"));
    let job = scene.build(mpi, "steady.c", "").start_job(&format!("{} ./app", mpi.launcher(4)));
    keep(scene.attach(&job, "--keep-spool --duration 100ms"));
    scene.stop_job(job);
    samples.push(with_checkpoint(&scene));

    let mut archives = 0;
    for round in 0..std::env::var("RTRACE_TEST_SEEDS").map_or(20, |seeds| seeds.parse().unwrap()) * 15 {
        let (spool, has_valid_checksums) = damage(&samples[round % samples.len()], &mut rng);
        std::fs::write(scene.path("out/rtrace.spool"), spool).unwrap();
        archives += usize::from(merge(&scene, "recover", round, has_valid_checksums));
    }
    assert!(archives > 50, "only {archives} archives were read");
}

#[test]
fn a_damaged_spool_among_several_gives_an_archive_or_a_message() {
    let (scene, mut rng) = (Scene::default(), Rng(4));
    let samples =
        [&include_bytes!("../../spools/version-2-a.spool")[..], include_bytes!("../../spools/version-2-b.spool")];
    std::fs::create_dir(scene.path("out")).unwrap();
    let mut archives = 0;
    for round in 0..100 {
        std::fs::write(scene.path("out/whole.spool"), samples[round % 2]).unwrap();
        let (spool, has_valid_checksums) = damage(samples[1 - round % 2], &mut rng);
        std::fs::write(scene.path("out/damaged.spool"), spool).unwrap();
        archives += usize::from(merge(&scene, "merge", round, has_valid_checksums));
    }
    assert!(archives > 10, "only {archives} archives were read");
}

/// Runs `command` on the spools, and returns whether it wrote a new archive. A new archive must be valid and give a
/// report. Otherwise the old archive must be unchanged.
fn merge(scene: &Scene, command: &str, round: usize, has_valid_checksums: bool) -> bool {
    println!("round {round}");
    let anchor = || std::fs::read(scene.path("out/traces.otf2")).ok();
    let old = anchor();
    let outcome = scene.run(&format!("ulimit -v 2000000; RAYON_NUM_THREADS=2 timeout 20 rtrace {command} --force out"));
    if outcome.code != Some(0) {
        outcome.exits(125).says("the spool is kept");
        assert_eq!(anchor(), old);
        return false;
    }
    let report = scene.run("rtrace report out --json").json();
    if has_valid_checksums {
        // Changed times and ranks can contradict each other, and rtrace cannot know which are right.
        scene.run("otf2-print --silent -Werror out/traces.otf2").exits(0);
    } else {
        assert_eq!(report["events"], scene.archive().events.len());
    }
    true
}

/// Truncates or corrupts a spool. In most cases the checksums are recomputed, so that the damage gets past the reader.
/// Returns the spool, and whether they were.
fn damage(whole: &[u8], rng: &mut Rng) -> (Vec<u8>, bool) {
    let (mut spool, mut frames, mut at) = (whole.to_vec(), vec![], 16);
    while at < whole.len() {
        let length = u32::from_le_bytes(whole[at + 4..at + 8].try_into().unwrap()) as usize % (1 << 31);
        frames.push((at, at + 16..at + 16 + length));
        at += 16 + length;
    }
    let way = rng.below(10);
    match way {
        0 => spool.truncate(rng.below(whole.len())),
        1 => spool[rng.below(whole.len())] ^= 1 << rng.below(8),
        _ => {
            for (header, payload) in frames {
                let is_metadata = whole[header + 3] == 0xff;
                for _ in 0..if is_metadata { usize::from(rng.below(8) == 0) } else { rng.below(6) } {
                    let byte = &mut spool
                        [payload.start + rng.below(payload.len().max(1)).min(whole.len() - 1 - payload.start)];
                    *byte = match is_metadata {
                        true if byte.is_ascii_digit() => b'1' + rng.below(9) as u8,
                        true => *byte,
                        false => [0, 1, 0x7f, 0xff, rng.below(256) as u8][rng.below(5)],
                    };
                }
                let checksum = crc32fast::hash(&spool[payload]).to_le_bytes();
                spool[header + 8..header + 12].copy_from_slice(&checksum);
                let checksum = crc32fast::hash(&spool[header..header + 12]).to_le_bytes();
                spool[header + 12..header + 16].copy_from_slice(&checksum);
            }
        }
    }
    (spool, way > 1)
}

/// The frames of a spool of `--last`, without their blocks. A snapshot has those in order.
fn with_checkpoint(scene: &Scene) -> Vec<u8> {
    let spool = format!("'{}'/spools/version-5.spool", env!("CARGO_MANIFEST_DIR"));
    scene.run(&format!("mkdir last; cp {spool} last/rtrace.spool; rtrace snapshot last --keep-spool")).exits(0);
    let blocks = std::fs::read(scene.path("last/snapshot-1/rtrace.spool")).unwrap();
    let data =
        blocks[16..].chunks(64 << 10).map(|it| &it[20..][..u32::from_le_bytes(it[8..12].try_into().unwrap()) as usize]);
    [&b"rtrace spool\x04\0\0\0"[..]].into_iter().chain(data).collect::<Vec<_>>().concat()
}
