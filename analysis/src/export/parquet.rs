//! Writes rows of plain values to a Parquet table: one file, or a folder of parts if it is large.

use anyhow::{Context, Result};
use parquet::{
    basic::Compression,
    column::writer::ColumnWriter,
    data_type::ByteArray,
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};
use rustc_hash::FxHashMap;
use std::{
    fs::{self, File},
    path::Path,
};

const GROUP_ROWS: usize = 1 << 16;
const PART: &str = "part-";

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

/// A name, and `N` columns with commas between them. Each is a name, a space and a type: `int64`, `double`, `boolean` or
/// `text`. Any cell may be null.
#[derive(Clone, Copy)]
pub struct Table<const N: usize>(pub &'static str, pub &'static str);

/// Writes some parts of a table, beside where it will be.
pub struct Writer<'a, const N: usize> {
    table: Table<N>,
    folder: &'a Path,
    /// The number of this writer among the table's, and that of the part.
    numbers: (usize, usize),
    part_rows: u64,
    file: Option<(SerializedFileWriter<File>, u64)>,
    rows: Vec<[Cell<'a>; N]>,
    /// The integer columns by which each group of rows is sorted.
    order: &'static [usize],
}

/// Whether a name is that of a table's part.
pub fn is_part(name: &Path) -> bool {
    name.to_str().is_some_and(|name| name.starts_with(PART) && name.ends_with(".parquet"))
}

impl<const N: usize> Table<N> {
    pub fn writer(self, folder: &Path, number: usize, part_rows: u64) -> Writer<'_, N> {
        Writer { table: self, folder, numbers: (number, 0), part_rows, file: None, rows: vec![], order: &[] }
    }

    pub fn write<'a>(self, folder: &'a Path, mut rows: impl Iterator<Item = [Cell<'a>; N]>) -> Result<()> {
        let mut writer = self.writer(folder, 0, u64::MAX);
        rows.try_for_each(|row| writer.add(row))?;
        writer.close().and_then(|()| self.join_parts(folder))
    }

    /// Gives the table its name, once all its writers are closed.
    pub fn join_parts(self, folder: &Path) -> Result<()> {
        let (path, prefix) = (folder.join(self.0).with_extension("parquet"), format!("{}.", self.0));
        let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
        let parts = names.iter().filter_map(|name| Some((folder.join(name), name.to_str()?.strip_prefix(&prefix)?)));
        let joined = match &parts.filter(|(_, name)| is_part(name.as_ref())).collect::<Vec<_>>()[..] {
            [] => self.create(&path).and_then(|file| Ok(file.close().map(drop)?)),
            [(only, _)] => Ok(fs::rename(only, path)?),
            parts => {
                fs::create_dir(&path)?;
                parts.iter().try_for_each(|(part, name)| Ok(fs::rename(part, path.join(name))?))
            }
        };
        joined.with_context(|| format!("{}.parquet", self.0))
    }

    fn create(self, path: &Path) -> Result<SerializedFileWriter<File>> {
        let field = |column: &str| match column.split_once(' ').unwrap_or_default() {
            (name, "text") => format!("optional binary {name} (STRING);"),
            (name, kind) => format!("optional {kind} {name};"),
        };
        let fields: String = self.1.split(", ").map(field).collect();
        let schema = parse_message_type(&format!("message rtrace {{ {fields} }}"))?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        Ok(SerializedFileWriter::new(File::create(path)?, schema.into(), properties.into())?)
    }
}

impl<'a, const N: usize> Writer<'a, N> {
    pub fn sorted_by(self, order: &'static [usize]) -> Self {
        Self { order, ..self }
    }

    #[inline]
    pub fn add(&mut self, row: [Cell<'a>; N]) -> Result<()> {
        self.rows.push(row);
        if self.rows.len() < GROUP_ROWS.min(self.part_rows as usize) { Ok(()) } else { self.write_group(false) }
    }

    pub fn close(mut self) -> Result<()> {
        self.write_group(true)
    }

    fn write_group(&mut self, is_last: bool) -> Result<()> {
        let (name, (writer, part)) = (self.table.0, self.numbers);
        let mut write = || {
            if !self.rows.is_empty() {
                let create =
                    || self.table.create(&self.folder.join(format!("{name}.{PART}{writer:05}-{part:05}.parquet")));
                let (mut file, count) = self.file.take().map_or_else(|| create().map(|file| (file, 0)), Ok)?;
                let key =
                    |row: &[Cell<'_>; N], column: usize| if let Cell::Integer(value) = row[column] { value } else { 0 };
                self.rows.sort_by(|one, other| {
                    self.order.iter().map(|&at| key(one, at)).cmp(self.order.iter().map(|&at| key(other, at)))
                });
                let mut group = file.next_row_group()?;
                for nth in 0..N {
                    let mut column = group.next_column()?.context("a column is missing")?;
                    write_column(column.untyped(), self.rows.iter().map(|row| row[nth]))?;
                    column.close()?;
                }
                group.close()?;
                self.file = Some((file, count + self.rows.drain(..).len() as u64));
            }
            if let Some((file, _)) = self.file.take_if(|(_, count)| is_last || *count >= self.part_rows) {
                self.numbers.1 += 1;
                file.close()?;
            }
            anyhow::Ok(())
        };
        write().with_context(|| format!("{name}.parquet"))
    }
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
