//! Reads USDT probes. Each is a `nop` in the code, and a note in SystemTap's format that names it.

use super::image::Image;
use object::{Object, ObjectSection, read::elf::SectionHeader};
use zerocopy::FromBytes;

const NOTE_TYPE: u32 = 3;

#[derive(Clone, Debug)]
pub struct Usdt<'a> {
    pub provider: &'a str,
    pub name: &'a str,
    /// The size and location of each argument, in the syntax of GNU as, such as `8@<register>`.
    pub arguments: &'a str,
    pub address: u64,
    /// The address of a counter that the program reads, to skip the probe while no tracer is attached.
    pub semaphore: Option<u64>,
}

impl<'a> Image<'a> {
    /// Leaves out the probes in code that the linker has discarded.
    pub fn usdt_probes(&self) -> Vec<Usdt<'a>> {
        let Some(section) = self.file.section_by_name(".note.stapsdt") else { return vec![] };
        let (endian, base) =
            (self.file.endian(), self.file.section_by_name(".stapsdt.base").map(|base| base.address()));
        let Ok(Some(notes)) = section.elf_section_header().notes(endian, self.file.data()) else { return vec![] };
        let notes =
            notes.map_while(Result::ok).filter(|note| note.name() == b"stapsdt" && note.n_type(endian) == NOTE_TYPE);
        let probe = |description: &'a [u8]| {
            let ([address, linked_base, semaphore], texts) = <[u64; 3]>::read_from_prefix(description).ok()?;
            let mut texts = texts.split(|&byte| byte == 0).map(|text| str::from_utf8(text).ok());
            // Prelinking moves the code without updating the notes.
            let shift = base.filter(|_| linked_base != 0).map_or(0, |base| base.wrapping_sub(linked_base));
            Some(Usdt {
                provider: texts.next()??,
                name: texts.next()??,
                arguments: texts.next()??,
                address: address.wrapping_add(shift),
                semaphore: (semaphore != 0).then(|| semaphore.wrapping_add(shift)),
            })
        };
        let code = self.code();
        notes.filter_map(|note| probe(note.desc())).filter(|probe| code.contains(&probe.address)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::elf::sample::{Sample, function};

    #[test]
    fn a_note_is_read_unless_its_code_was_discarded() {
        let bytes = Sample::build("-no-pie").bytes();
        let image = Image::parse(&bytes).unwrap();
        let [probe] = &image.usdt_probes()[..] else { panic!("{:?}", image.usdt_probes()) };
        assert_eq!((probe.provider, probe.name, probe.arguments, probe.semaphore), ("sample", "start", "-4@7", None));
        assert_eq!(image.function_around(probe.address).unwrap().start, function(&image, "main").address);
    }
}
