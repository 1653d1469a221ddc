//! Writes rows of plain values to a Parquet file.

use anyhow::{Context, Result};
use parquet::{
    basic::Compression,
    column::writer::ColumnWriter,
    data_type::ByteArray,
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};
use rustc_hash::FxHashMap;
use std::{fs::File, path::Path};

const GROUP_ROWS: usize = 1 << 18;

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Flag(bool),
    Text(&'a str),
}

macro_rules! cells {
    ($($type:ty => |$value:ident| $cell:expr;)*) => {$(
        impl<'a> From<$type> for Cell<'a> {
            fn from($value: $type) -> Self {
                $cell
            }
        }
    )*};
}

cells! {
    i64 => |value| Cell::Integer(value);
    u32 => |value| Cell::Integer(value.into());
    u64 => |value| Cell::Integer(value.cast_signed());
    f64 => |value| Cell::Real(value);
    bool => |value| Cell::Flag(value);
    &'a str => |value| Cell::Text(value);
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Cell::Null, Into::into)
    }
}

/// Each of `columns` is a name, a space and a type: `int64`, `double`, `boolean` or `text`. Any cell may be null.
pub fn write_table<'a, const N: usize>(
    path: &Path,
    columns: [&str; N],
    rows: impl Iterator<Item = [Cell<'a>; N]>,
) -> Result<()> {
    let field = |column: &str| match column.split_once(' ').unwrap_or_default() {
        (name, "text") => format!("optional binary {name} (STRING);"),
        (name, kind) => format!("optional {kind} {name};"),
    };
    let schema = parse_message_type(&format!("message rtrace {{ {} }}", columns.map(field).concat()))?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let write = || {
        let mut file = SerializedFileWriter::new(File::create(path)?, schema.into(), properties.into())?;
        let mut rows = rows.peekable();
        while rows.peek().is_some() {
            let (batch, mut group): (Vec<_>, _) = (rows.by_ref().take(GROUP_ROWS).collect(), file.next_row_group()?);
            for nth in 0..N {
                let mut column = group.next_column()?.context("a column is missing")?;
                write_column(column.untyped(), batch.iter().map(|row| row[nth]))?;
                column.close()?;
            }
            group.close()?;
        }
        anyhow::Ok(file.close().map(drop)?)
    };
    write().with_context(|| path.file_name().unwrap_or_default().display().to_string())
}

fn write_column<'a>(column: &mut ColumnWriter<'_>, cells: impl Iterator<Item = Cell<'a>>) -> Result<usize> {
    let mut present = vec![];
    let mut integers = vec![];
    let mut reals = vec![];
    let mut flags = vec![];
    let mut texts = vec![];
    let mut interned = FxHashMap::<&str, ByteArray>::default();
    for cell in cells {
        present.push(i16::from(!matches!(cell, Cell::Null)));
        match cell {
            Cell::Null => {}
            Cell::Integer(value) => integers.push(value),
            Cell::Real(value) => reals.push(value),
            Cell::Flag(value) => flags.push(value),
            Cell::Text(value) => texts.push(interned.entry(value).or_insert_with(|| value.into()).clone()),
        }
    }
    Ok(match column {
        ColumnWriter::Int64ColumnWriter(column) => column.write_batch(&integers, Some(&present), None)?,
        ColumnWriter::DoubleColumnWriter(column) => column.write_batch(&reals, Some(&present), None)?,
        ColumnWriter::BoolColumnWriter(column) => column.write_batch(&flags, Some(&present), None)?,
        ColumnWriter::ByteArrayColumnWriter(column) => column.write_batch(&texts, Some(&present), None)?,
        _ => 0,
    })
}
