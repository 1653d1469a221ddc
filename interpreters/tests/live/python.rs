use crate::process::{Script, path, pythons};
use rtrace_interpreters::Thread;

fn line(mark: &str) -> u32 {
    (1..).zip(include_str!("cases.py").lines()).find(|(_, text)| text.ends_with(&format!("# {mark}"))).unwrap().0
}

/// Before 3.11, a code object does not know its class.
fn has_qualified_names(python: &str) -> bool {
    let test = "import sys; sys.exit(sys.version_info < (3, 11))";
    std::process::Command::new(python).args(["-c", test]).status().unwrap().success()
}

#[test]
fn python_frames_have_names_files_and_lines() {
    for python in pythons() {
        let (_script, target) = Script::start(&python, "cases.py", "nested");
        let stack = target.asleep().stack();
        let [grid, decoder] = if has_qualified_names(&python) { ["Grid.", "JSONDecoder."] } else { ["", ""] };
        let json = format!("json.loads > json.decoder.{decoder}decode > json.decoder.{decoder}raw_decode");
        assert_eq!(
            path(&stack),
            format!("<module> > nested > {grid}__init__ > größe > {json} > 步 > block"),
            "{python}"
        );
        let (library, own): (Vec<_>, Vec<_>) = stack.iter().partition(|frame| frame.function.is_library);
        assert!(library[0].function.file.as_ref().unwrap().ends_with("/json/decoder.py"));
        let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/live/cases.py");
        assert!(own.iter().all(|frame| frame.function.file.as_deref() == Some(file)));
        let expected = [
            (line("block is defined"), line("block waits")),
            (line("step is defined"), line("step calls")),
            (line("generator is defined"), line("generator calls")),
            (line("init is defined"), line("init loops")),
            (line("nested is defined"), line("nested calls")),
            (1, line("the case is called")),
        ];
        assert_eq!(own.iter().map(|frame| (frame.function.line, frame.line)).collect::<Vec<_>>(), expected, "{python}");
    }
}

#[test]
fn each_python_thread_has_its_own_stack() {
    for python in pythons() {
        let (_script, target) = Script::start(&python, "cases.py", "thread");
        let target = target.asleep();
        let names = path(&target.stack()).replace("Thread.", "");
        assert_eq!(names, "threading._bootstrap > threading._bootstrap_inner > threading.run > block", "{python}");
        let native = Thread { tid: u32::MAX, ..target.thread };
        assert_eq!(target.interpreter().stack(&target, native), Some(vec![]), "{python}");
    }
}

#[test]
fn a_forked_python_has_a_stack() {
    for python in pythons() {
        for (case, start) in [("fork", "<module> > fork > multiprocessing."), ("fork_in_thread", "threading.")] {
            let (_script, target) = Script::start(&python, "cases.py", case);
            let names = path(&target.asleep().stack());
            assert!(names.starts_with(start) && names.ends_with("run > block"), "{python}: {names}");
        }
    }
}

#[test]
fn a_deep_python_stack_is_whole() {
    for python in pythons() {
        let (_script, target) = Script::start(&python, "cases.py", "deep");
        assert_eq!(path(&target.asleep().stack()), format!("<module> > {}block", "deep > ".repeat(900)), "{python}");
    }
}

#[test]
fn python_code_at_a_reused_address_has_its_own_name() {
    for python in pythons() {
        let (mut script, mut target) = Script::start(&python, "cases.py", "reuse");
        let mut interpreter = target.interpreter();
        for nth in 0..19 {
            target = target.asleep();
            let stack = interpreter.stack(&target, target.thread).unwrap();
            assert_eq!(path(&stack), format!("<module> > reuse > made_{nth:02} > block"), "{python}");
            script.resume();
            target = script.next_target();
        }
    }
}

#[test]
fn a_busy_python_is_seen_on_its_real_paths() {
    let ends = ["", " > a", " > a > a1", " > b", " > b > b1", " > c", " > c > c1"];
    let paths = ends.map(|end| format!("<module> > busy{end}"));
    for python in pythons() {
        let (_script, target) = Script::start(&python, "cases.py", "busy");
        target.assert_paths(&python, &paths.each_ref().map(String::as_str));
    }
}
