//! Prints one table of the text report.

use crate::text::printable;
use std::io::{self, Write};
use tabwriter::{Alignment, TabWriter};

pub const MAX_ROWS: usize = 12;

/// The last column is for a name, and the others are for figures. Without rows, nothing is printed.
pub fn table<'a>(
    out: &mut impl Write,
    title: &str,
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> io::Result<()> {
    let mut rows = rows.into_iter().map(Vec::from_iter).peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    writeln!(out, "\n{title}")?;
    let mut columns = TabWriter::new(&mut *out).alignment(Alignment::Right).padding(1);
    for row in [header.into_iter().map(String::from).collect()].into_iter().chain(rows.by_ref().take(MAX_ROWS)) {
        let cells: Vec<_> = row.iter().map(|cell| format!(" {}", printable(cell))).collect();
        writeln!(columns, " {}", cells.join("\t"))?;
    }
    columns.flush()?;
    match rows.count() {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more, which --json has"),
    }
}
