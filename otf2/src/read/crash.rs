//! libotf2 trusts its files, and a damaged one can make it crash. The user is then told which it was.

use std::{cell::Cell, sync::OnceLock};

thread_local! {
    static MESSAGE: Cell<Option<*const str>> = const { Cell::new(None) };
}
static EXIT: OnceLock<(&str, u8)> = OnceLock::new();

pub(super) fn during<T>(message: &str, work: impl FnOnce() -> T) -> T {
    MESSAGE.set(Some(message));
    let result = work();
    MESSAGE.set(None);
    result
}

/// From now on a crash while a file is read prints `prefix` and an error, and ends the process with `status`.
pub fn exit_on_crash(prefix: &'static str, status: u8) {
    EXIT.get_or_init(|| (prefix, status));
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGFPE] {
        // SAFETY: the handler calls only what a handler may.
        unsafe { libc::signal(signal, on_crash as *const () as libc::sighandler_t) };
    }
}

extern "C" fn on_crash(signal: i32) {
    // SAFETY: the message lives for as long as it is set, and these calls are allowed in a handler.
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
