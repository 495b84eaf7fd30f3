//! The text files that fill lookup tables. Each line is an entry.

use std::str::FromStr;

use bytes::Bytes;
use unmoor_formats::{Error, Location};
use unmoor_graph::{DType, Tensor};
use unmoor_model::{Code, Finding};

use crate::import::call::{Call, missing};
use crate::import::{Item, Result};

/// In place of the number of a column: the line's own number.
const LINE_NUMBER: i64 = -1;
/// In place of the number of a column: all of the line.
const WHOLE_LINE: i64 = -2;

/// The content that an InitializeTableFromTextFile gives its table.
pub fn read<'b>(call: &Call<'_, '_, 'b>) -> Result<Item<'b>> {
    let file = find_file(call)?;
    let damaged = |cause: String| Finding::from(Error::damaged(&file, cause));
    let limit = usize::try_from(call.int("vocab_size", -1)).ok();
    let vocabulary = Vocabulary {
        lines: lines(&file.read()?.bytes(), limit.unwrap_or(usize::MAX)),
        delimiter: call.text("delimiter", "\t").bytes().next(),
        first_number: call.int("offset", 0),
    };
    let count = vocabulary.lines.len();
    if limit.is_some_and(|limit| count < limit) {
        return Err(damaged(format!("the vocabulary has only {count} lines")));
    }
    let column = |name: &str, dtype: DType| {
        let index = call.int(name, WHOLE_LINE);
        match vocabulary.column(index, dtype) {
            Ok(tensor) => Ok(call.builder().constant(tensor)),
            Err(line) => Err(damaged(format!(
                "line {} of the vocabulary has no {dtype} value in the column that {name} = \
                 {index} selects",
                line + 1
            ))),
        }
    };
    let types = call.handle(0)?.table_types;
    let (key_type, value_type) = types.ok_or_else(|| missing("key_dtype"))?;
    let keys = column("key_index", key_type)?;
    let values = column("value_index", value_type)?;
    Ok(Item::Table(keys, values))
}

/// The graph may hold the path on its author's disk. Only the model's own folder is searched.
fn find_file(call: &Call) -> Result<Location> {
    let path = call.fixed_string(1, "file's name")?;
    let path = String::from_utf8_lossy(&path);
    let name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    let folder = call.importer.source.found.file.parent();
    let asset = folder.child(&format!("assets/{name}"));
    asset.or_else(|| folder.child(name)).ok_or_else(|| {
        let cause = format!("the vocabulary file '{name}' is missing");
        Finding::new(
            Code::MissingWeights,
            cause,
            "Put it in the model's assets folder.",
        )
    })
}

fn lines(text: &Bytes, limit: usize) -> Vec<Bytes> {
    if text.is_empty() {
        return Vec::new();
    }
    let lines = text
        .strip_suffix(b"\n")
        .unwrap_or(text)
        .split(|&byte| byte == b'\n');
    let without_return = |line: &[u8]| text.slice_ref(line.strip_suffix(b"\r").unwrap_or(line));
    lines.take(limit).map(without_return).collect()
}

struct Vocabulary {
    lines: Vec<Bytes>,
    delimiter: Option<u8>,
    /// The number that the first line has.
    first_number: i64,
}

impl Vocabulary {
    fn field(&self, position: usize, index: i64) -> Option<Bytes> {
        let line = &self.lines[position];
        if line.is_empty() {
            return None;
        }
        match index {
            LINE_NUMBER => {
                let number = (position as i64).wrapping_add(self.first_number);
                Some(number.to_string().into())
            }
            ..=WHOLE_LINE => Some(line.clone()),
            _ => {
                let mut fields = line.split(|&byte| Some(byte) == self.delimiter);
                Some(line.slice_ref(fields.nth(index as usize)?))
            }
        }
    }

    /// One field of each line, or the position of the first line that has no such field.
    fn fields<T>(
        &self,
        index: i64,
        parse: fn(Bytes) -> Option<T>,
    ) -> std::result::Result<Vec<T>, usize> {
        let field = |position| self.field(position, index).and_then(parse).ok_or(position);
        (0..self.lines.len()).map(field).collect()
    }

    fn column(&self, index: i64, dtype: DType) -> std::result::Result<Tensor, usize> {
        Ok(if dtype == DType::Str {
            Tensor::from_strings(self.fields(index, Some)?)
        } else if dtype.is_float() {
            Tensor::from_floats(dtype, &self.fields(index, number::<f64>)?)
        } else {
            Tensor::from_ints(dtype, self.fields(index, number::<i64>)?)
        })
    }
}

fn number<T: FromStr>(field: Bytes) -> Option<T> {
    str::from_utf8(&field).ok()?.trim().parse().ok()
}
