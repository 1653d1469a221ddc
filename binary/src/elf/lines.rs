//! Looks up source files and lines in DWARF.

use super::image::Image;
use addr2line::{Context, Location};
use gimli::{AttributeValue, DwarfSections, EndianSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection};
use std::{borrow::Cow, convert::Infallible};

pub struct Lines<'a>(Context<EndianSlice<'a, LittleEndian>>);

impl Image<'_> {
    /// `work` gets `None` if the debug information cannot be read.
    pub fn with_lines<T>(&self, work: impl FnOnce(Option<&Lines<'_>>) -> T) -> T {
        let section = |id: SectionId| {
            let data = self.file.section_by_name(id.name()).and_then(|section| section.uncompressed_data().ok());
            Ok::<Cow<'_, [u8]>, Infallible>(data.unwrap_or_default())
        };
        let Ok(sections) = DwarfSections::load(section);
        let dwarf = sections.borrow(|section| EndianSlice::new(section, LittleEndian));
        work(Context::from_dwarf(dwarf).ok().map(Lines).as_ref())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    pub file: String,
    pub line: u32,
}

/// A function whose code is at some address, either as its own or inlined.
pub struct Scope {
    pub symbol: Option<String>,
    /// The line of the code, or of the call of the next inlined function.
    pub position: Option<Source>,
    /// The line at which the function is defined.
    pub first_line: Option<u32>,
}

fn source(location: Location<'_>) -> Option<Source> {
    Some(Source { file: location.file?.into(), line: location.line? })
}

impl Lines<'_> {
    pub fn source_at(&self, address: u64) -> Option<Source> {
        source(self.0.find_location(address).ok()??)
    }

    /// The symbol of the innermost function that was inlined at `address`, if there is one.
    pub fn inlined_at(&self, address: u64) -> Option<String> {
        let mut frames = self.0.find_frames(address).skip_all_loads().ok()?;
        let innermost = frames.next().ok()??;
        frames.next().ok()??;
        Some(innermost.function?.raw_name().ok()?.into())
    }

    /// The functions that are inlined at `address`, innermost first, and then the one that contains them.
    pub fn scopes_at(&self, address: u64) -> Vec<Scope> {
        let Ok(mut frames) = self.0.find_frames(address).skip_all_loads() else { return vec![] };
        let scopes = std::iter::from_fn(|| frames.next().ok()?).map(|frame| Scope {
            symbol: frame.function.and_then(|name| Some(name.raw_name().ok()?.into())),
            position: frame.location.and_then(source),
            first_line: frame.dw_die_offset.and_then(|entry| self.declared_line(address, entry)),
        });
        scopes.collect()
    }

    /// Where the function that starts at `address` is defined.
    pub fn definition(&self, address: u64) -> Option<Source> {
        let frames = self.0.find_frames(address).skip_all_loads().ok();
        let outermost = frames.and_then(|mut frames| std::iter::from_fn(|| frames.next().ok()?).last())?;
        let first_statement = source(outermost.location?)?;
        let declared = outermost.dw_die_offset.and_then(|entry| self.declared_line(address, entry));
        Some(Source { line: declared.unwrap_or(first_statement.line), ..first_statement })
    }

    fn declared_line(&self, address: u64, entry: gimli::UnitOffset) -> Option<u32> {
        let unit = self.0.find_dwarf_and_unit(address).skip_all_loads()?;
        let attribute = |entry, name| unit.entry(entry).ok()?.attr_value(name).ok()?;
        let origin = match attribute(entry, gimli::DW_AT_abstract_origin) {
            Some(AttributeValue::UnitRef(origin)) => origin,
            _ => entry,
        };
        let line = attribute(entry, gimli::DW_AT_decl_line).or_else(|| attribute(origin, gimli::DW_AT_decl_line));
        line?.udata_value()?.try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::elf::sample::{Sample, function, line_of};

    #[test]
    fn a_function_has_the_line_of_its_declaration() {
        let bytes = Sample::build("").bytes();
        let image = Image::parse(&bytes).unwrap();
        let source = image.with_lines(|lines| lines?.definition(function(&image, "solve").address)).unwrap();
        assert!(source.file.ends_with("sample.c"), "{source:?}");
        assert_eq!(source.line, line_of("int solve("));
    }

    #[test]
    fn inlined_code_has_its_own_name_and_line() {
        let bytes = Sample::build("").bytes();
        let image = Image::parse(&bytes).unwrap();
        let solve = function(&image, "solve");
        image.with_lines(|lines| {
            let lines = lines.unwrap();
            let mut code = solve.address..solve.address + solve.size;
            let inlined = code.find(|&at| lines.inlined_at(at).as_deref() == Some("count")).unwrap();
            assert_eq!(lines.source_at(inlined).unwrap().line, line_of("void count("));
        });
    }

    #[test]
    fn a_file_without_dwarf_has_no_lines() {
        let bytes = Sample::build("-g0").bytes();
        let image = Image::parse(&bytes).unwrap();
        assert_eq!(image.with_lines(|lines| lines?.source_at(function(&image, "solve").address)), None);
    }
}
