//! Annotations for rtrace. Each is a `nop` with a USDT note, and `rtrace run` traces them without any option.
//!
//! ```
//! let _solving = rtrace_annotate::region("solve");
//! rtrace_annotate::counter("iterations", 12);
//! ```
//!
//! A name is cut at 239 bytes. On a platform that rtrace does not support, the annotations compile to nothing.

#![no_std]
#![allow(unsafe_code, reason = "a probe is inline asm")]

use core::marker::PhantomData;

/// Emits a USDT probe whose arguments are the name's address, the name's length, and a value.
macro_rules! probe {
    ($probe:literal, $name:expr, $value:expr) => {{
        let (_name, _value): (&str, i64) = ($name, $value);
        // A longer `nop` leaves room for a jump.
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        probe!($probe, _name, _value, ".byte 0x0f, 0x1f, 0x40, 0x00", [att_syntax]);
        #[cfg(all(target_os = "linux", target_arch = "aarch64"))]
        probe!($probe, _name, _value, "", []);
    }};
    ($probe:literal, $name:ident, $value:ident, $padding:literal, [$($option:ident)?]) => {{
        #[allow(named_asm_labels, reason = "`.ifndef` defines it once")]
        // SAFETY: the only instructions are `nop`s, and all the data goes to other sections.
        unsafe {
            core::arch::asm!(
                "871: nop",
                $padding,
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
                in(reg) $name.as_ptr(),
                in(reg) $name.len(),
                in(reg) $value,
                options($($option,)? nostack, preserves_flags, readonly),
            );
        }
    }};
}

/// A guard that ends its region when it is dropped. That must happen on the thread that began the region.
#[must_use = "the region ends when this is dropped"]
pub struct Region<'a> {
    name: &'a str,
    thread: PhantomData<*const ()>,
}

/// Begins a region that lasts until the returned guard is dropped.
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

/// Begins a region. Regions must nest, and end on the thread that began them.
#[inline(always)]
pub fn begin(name: &str) {
    probe!("region_begin", name, 0);
}

/// Ends the innermost open region with this name.
#[inline(always)]
pub fn end(name: &str) {
    probe!("region_end", name, 0);
}

/// Marks a point in time.
#[inline(always)]
pub fn marker(name: &str) {
    probe!("marker", name, 0);
}

/// Sets an integer counter. The value applies until the thread sets the next one.
#[inline(always)]
pub fn counter(name: &str, value: i64) {
    probe!("counter", name, value);
}

/// Like [`counter`], for a floating-point value.
#[inline(always)]
pub fn real_counter(name: &str, value: f64) {
    probe!("real_counter", name, i64::from_ne_bytes(value.to_ne_bytes()));
}

/// Switches the recording on for this process, and for the children that it starts later.
#[inline(always)]
pub fn on() {
    probe!("on", "", 0);
}

/// Switches the recording off for this process, and for the children that it starts later.
#[inline(always)]
pub fn off() {
    probe!("off", "", 0);
}
