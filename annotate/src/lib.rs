//! Annotations for rtrace. Each is a `nop` with a USDT note, and `rtrace run` traces them with no option.
//!
//! ```
//! let _solving = rtrace_annotate::region("solve");
//! rtrace_annotate::counter("iterations", 12);
//! ```
//!
//! A name is cut at 239 bytes. Where rtrace does not run, the annotations compile to nothing.

#![no_std]
#![allow(unsafe_code, reason = "a probe is inline assembly")]

use core::marker::PhantomData;

/// Its arguments are the name, its length, and a value.
macro_rules! probe {
    ($probe:literal, $name:expr, $value:expr) => {{
        let (_name, _value): (&str, i64) = ($name, $value);
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        #[allow(named_asm_labels, reason = "`.ifndef` defines it once")]
        // SAFETY: the only instruction does nothing; all else goes to other sections.
        unsafe {
            core::arch::asm!(
                "871: nop",
                ".pushsection .note.stapsdt, \"?\", @note",
                ".balign 4",
                ".long 8, 873f - 872f, 3",
                ".asciz \"stapsdt\"",
                "872: .quad 871b, _.stapsdt.base, 0",
                concat!(".asciz \"rtrace\", \"", $probe, "\", \"8@{0} -8@{1} -8@{2}\""),
                "873: .balign 4",
                ".popsection",
                ".ifndef _.stapsdt.base",
                ".pushsection .stapsdt.base, \"aGR\", @progbits, .stapsdt.base, comdat",
                ".weak _.stapsdt.base",
                ".hidden _.stapsdt.base",
                "_.stapsdt.base: .byte 0",
                ".popsection",
                ".endif",
                in(reg) _name.as_ptr(),
                in(reg) _name.len(),
                in(reg) _value,
                options(att_syntax, nostack, preserves_flags, readonly),
            );
        }
    }};
}

/// Ends its region when it is dropped, which must be on the thread that began it.
#[must_use = "the region ends when this is dropped"]
pub struct Region<'a> {
    name: &'a str,
    thread: PhantomData<*const ()>,
}

#[inline(always)]
pub fn region(name: &str) -> Region<'_> {
    begin(name);
    Region { name, thread: PhantomData }
}

impl Drop for Region<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        end(self.name);
    }
}

#[inline(always)]
pub fn begin(name: &str) {
    probe!("region_begin", name, 0);
}

#[inline(always)]
pub fn end(name: &str) {
    probe!("region_end", name, 0);
}

/// A point in time.
#[inline(always)]
pub fn marker(name: &str) {
    probe!("marker", name, 0);
}

/// The value holds until the thread gives the next.
#[inline(always)]
pub fn counter(name: &str, value: i64) {
    probe!("counter", name, value);
}

#[inline(always)]
pub fn real_counter(name: &str, value: f64) {
    probe!("real_counter", name, value.to_bits().cast_signed());
}

/// Switches the recording of this process, and of the children that it starts from now on.
#[inline(always)]
pub fn on() {
    probe!("on", "", 0);
}

#[inline(always)]
pub fn off() {
    probe!("off", "", 0);
}
