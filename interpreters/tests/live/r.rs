use crate::process::{Script, path, rscripts};
use rtrace_interpreters::Thread;

#[test]
fn r_frames_have_the_names_of_traced_calls() {
    for rscript in rscripts() {
        let (_script, target) = Script::start(&rscript, "cases.R", "nested");
        let target = target.asleep();
        let stack = target.stack();
        let expected = "nested > base::sapply > base::lapply > show > base::print > print.grid > step > \
                        base::do.call > (anonymous) > stats::optimize > stats::(anonymous) > f > base::Sys.sleep";
        assert_eq!(path(&stack), expected, "{rscript}");
        assert!(stack.iter().all(|frame| frame.function.is_library == frame.function.name.contains("::")));
        let other = Thread { is_first: false, ..target.thread };
        assert_eq!(target.interpreter().stack(&target, other), Some(vec![]));
    }
}

#[test]
fn a_forked_r_has_a_stack() {
    for rscript in rscripts() {
        let (_script, target) = Script::start(&rscript, "cases.R", "fork");
        let names = path(&target.asleep().stack());
        assert!(names.starts_with("fork > parallel::mccollect > "), "{rscript}: {names}");
        assert!(names.ends_with(" > block > base::Sys.sleep"), "{rscript}: {names}");
    }
}

#[test]
fn a_busy_r_is_seen_on_its_real_paths() {
    let ends = ["", " > a", " > a > a1", " > b", " > b > b1", " > lazy", " > lazy > b1"];
    let paths = ends.map(|end| format!("busy{end}"));
    for rscript in rscripts() {
        let (_script, target) = Script::start(&rscript, "cases.R", "busy");
        target.assert_paths(&rscript, &paths.each_ref().map(String::as_str));
    }
}
