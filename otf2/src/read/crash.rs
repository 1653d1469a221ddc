//! libotf2 does not validate its input, and a damaged file can crash it. A signal handler turns such a crash into an
//! error message that names the file.

use std::{cell::Cell, sync::OnceLock};

thread_local! {
    static MESSAGE: Cell<Option<*const str>> = const { Cell::new(None) };
}
static EXIT: OnceLock<(&str, u8)> = OnceLock::new();

/// Runs `work`. If this thread crashes meanwhile, the handler prints `message`.
pub(super) fn during<T>(message: &str, work: impl FnOnce() -> T) -> T {
    MESSAGE.set(Some(message));
    let result = work();
    MESSAGE.set(None);
    result
}

/// Installs the handler. If libotf2 then crashes while reading a file, the process prints `prefix` and an error, and
/// exits with `status`. A crash anywhere else keeps its default action.
pub fn exit_on_crash(prefix: &'static str, status: u8) {
    EXIT.get_or_init(|| (prefix, status));
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGFPE] {
        // SAFETY: the handler calls only async-signal-safe functions.
        unsafe { libc::signal(signal, on_crash as *const () as libc::sighandler_t) };
    }
}

extern "C" fn on_crash(signal: i32) {
    // SAFETY: `during` keeps the message alive while it is set, and these calls are async-signal-safe.
    unsafe {
        if let Some((message, &(prefix, status))) = MESSAGE.get().zip(EXIT.get()) {
            [prefix, &*message, "\n"]
                .iter()
                .for_each(|text| _ = libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()));
            libc::_exit(status.into());
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
