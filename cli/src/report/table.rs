//! Prints one table of the text report.

use crate::text::printable;
use std::io::{self, Write};
use tabwriter::{Alignment, TabWriter};

const MAX_ROWS: usize = 12;

/// The last column is for a name, and the others are for figures. Without rows, nothing is printed.
pub fn table<const N: usize>(
    out: &mut impl Write,
    title: &str,
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    writeln!(out, "\n{title}")?;
    let mut columns = TabWriter::new(&mut *out).alignment(Alignment::Right).padding(1);
    for row in [header.map(String::from)].into_iter().chain(rows.by_ref().take(MAX_ROWS)) {
        let cells = row.map(|cell| format!(" {}", printable(&cell)));
        writeln!(columns, " {}", cells.join("\t"))?;
    }
    columns.flush()?;
    match rows.count() {
        0 => Ok(()),
        more => writeln!(out, "  and {more} more, which --json has"),
    }
}
