//! Recognises the USDT probes that `rtrace.h` puts into a program.

use rtrace_binary::elf::Usdt;
use rtrace_probes::layout::Annotation;

pub const ANNOTATION_PROVIDER: &str = "rtrace";

/// The kind of annotation, if the probe is one of those in `rtrace.h`.
pub fn annotation_kind(probe: &Usdt<'_>) -> Option<Annotation::Type> {
    const NAMES: [&str; 7] = ["region_begin", "region_end", "marker", "counter", "real_counter", "on", "off"];
    let is_it = |name| probe.provider == ANNOTATION_PROVIDER && probe.name == name;
    (0..).zip(NAMES).find(|&(_, name)| is_it(name)).map(|(kind, _)| kind)
}
