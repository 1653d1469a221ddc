//! What the kernel has, found by trying it. `RTRACE_PROBES` has rtrace do as on an older one.

use super::{multi, single};
use nix::errno::Errno;
use std::sync::LazyLock;

pub fn is_asked_for(ways: &[&str]) -> bool {
    std::env::var("RTRACE_PROBES").is_ok_and(|way| ways.contains(&&*way))
}

/// There are no `uprobe_multi` links. A kernel that has them gets as far as looking at the file.
pub fn has_single_probes() -> bool {
    static ANSWER: LazyLock<bool> =
        LazyLock::new(|| is_asked_for(&["single", "plain"]) || multi::refusal(0) != Some(Errno::EBADF));
    *ANSWER
}

pub fn has_probes() -> bool {
    !has_single_probes() || single::EVENT_TYPE.is_some() && multi::has_cookies()
}

/// In its first releases (Linux 6.6 to 6.9) a multi link for one process covered only its first thread. The fix also
/// rejects negative ids.
pub fn filters_by_process() -> bool {
    has_single_probes() || multi::refusal(-1) == Some(Errno::EINVAL)
}

/// The build of the probes to load, and one to try if the kernel refuses that.
pub fn builds() -> (&'static [u8], Option<&'static [u8]>) {
    match is_asked_for(&["plain"]) || has_single_probes() && !multi::may_allocate_in_maps() {
        true => (rtrace_probes::plain_object(), None),
        false => (rtrace_probes::object(), has_single_probes().then(rtrace_probes::plain_object)),
    }
}
