//! Walks the tables of a file.

use std::cell::Cell;

use bytes::Bytes;
use unmoor_graph::{Blob, DType, Fact};

use super::content::Contents;
use super::flatbuffer::{Checked, Scalar, Table, out_of_bounds};
use super::{
    Declaration, Element, LiteFile, Opcode, Operator, Quantisation, Signature, Subgraph, metadata,
};
use crate::Location;

/// Many tables can point to one vector. Reading may take so many times the size of the file.
const MAX_REREADING: usize = 8;
/// What a table counts for. It is about the least that one with a few fields takes in a file.
const TABLE_SIZE: usize = 16;

/// Reads vectors within an allowance, so that time and memory follow the size of the file.
pub(super) struct Reader<'a> {
    blob: &'a Blob,
    allowance: Cell<usize>,
}

/// A position in a list of this length.
fn position(number: impl TryInto<usize>, count: usize, what: &str) -> Checked<usize> {
    let valid = number.try_into().ok().filter(|&position| position < count);
    valid.ok_or_else(|| format!("it refers to {what} that it does not have"))
}

fn element(number: i8) -> Element {
    use DType::*;
    Element::Plain(match number {
        0 => F32,
        1 => F16,
        2 => I32,
        3 => U8,
        4 => I64,
        5 => Str,
        6 => Bool,
        7 => I16,
        8 => return Element::Complex(F32),
        9 => I8,
        10 => F64,
        11 => return Element::Complex(F64),
        12 => U64,
        15 => U32,
        16 => U16,
        17 => return Element::Packed(I8, 4),
        18 => BF16,
        19 => return Element::Packed(I8, 2),
        20 => return Element::Packed(U8, 4),
        other => return Element::Other(other),
    })
}

pub(super) fn read(place: &Location, blob: &Blob) -> Checked<LiteFile> {
    let reader = Reader {
        blob,
        allowance: Cell::new(blob.len().saturating_mul(MAX_REREADING).max(1 << 20)),
    };
    let root = Table::root(blob.bytes())?;
    let buffers = reader.each(&root, 4, |buffer| reader.data(buffer, [0, 1, 2]))?;
    let codes = reader.each(&root, 1, |code| reader.opcode(code))?;
    let mut contents = Contents::new(blob, &buffers);
    let subgraphs = reader.each(&root, 2, |graph| {
        reader.subgraph(graph, &codes, &mut contents)
    })?;
    let Some(main) = subgraphs.first() else {
        return Err("it holds no graph".into());
    };
    let mut metadata = Vec::new();
    for entry in reader.tables(&root, 6)? {
        if *entry.bytes(0)? == *b"TFLITE_METADATA" && metadata.is_empty() {
            let buffer = position(entry.number(1, 0_u32)?, buffers.len(), "a buffer")?;
            let root = Table::root(buffers[buffer].clone())?;
            metadata = metadata::read(&reader, &root, main, place, blob)?;
        }
    }
    Ok(LiteFile {
        description: reader.text(&root, 3)?,
        signatures: reader.each(&root, 7, |entry| reader.signature(entry, &subgraphs))?,
        subgraphs,
        metadata,
    })
}

impl Reader<'_> {
    pub fn spend(&self, bytes: usize) -> Checked<()> {
        let Some(left) = self.allowance.get().checked_sub(bytes) else {
            return Err("its tables refer to the same data again and again".into());
        };
        self.allowance.set(left);
        Ok(())
    }

    pub fn text(&self, table: &Table, slot: usize) -> Checked<String> {
        self.spend(table.bytes(slot)?.len())?;
        table.text(slot)
    }

    pub fn numbers<T: Scalar>(&self, table: &Table, slot: usize) -> Checked<Vec<T>> {
        let numbers = table.numbers(slot)?;
        self.spend(numbers.len() * T::WIDTH)?;
        Ok(numbers)
    }

    pub fn tables(&self, table: &Table, slot: usize) -> Checked<Vec<Table>> {
        let tables = table.tables(slot)?;
        self.spend(tables.len() * TABLE_SIZE)?;
        Ok(tables)
    }

    fn each<T>(
        &self,
        table: &Table,
        slot: usize,
        read: impl FnMut(&Table) -> Checked<T>,
    ) -> Checked<Vec<T>> {
        self.tables(table, slot)?.iter().map(read).collect()
    }

    /// Bytes that lie in a vector, or else behind the flatbuffer at an offset.
    fn data(&self, table: &Table, [vector, offset, size]: [usize; 3]) -> Checked<Bytes> {
        let offset = table.number(offset, 0_u64)?;
        if offset <= 1 {
            return table.bytes(vector);
        }
        let part = self.blob.part(offset, table.number(size, 0)?);
        part.map(|part| part.bytes()).ok_or_else(out_of_bounds)
    }

    fn opcode(&self, table: &Table) -> Checked<Opcode> {
        const CUSTOM: i32 = 32;
        // Files fill either field, or both.
        let old = i32::from(table.number(0, 0_i8)?);
        Ok(match old.max(table.number(3, 0)?) {
            CUSTOM => Opcode::Custom(format!("{:.200}", self.text(table, 1)?).into()),
            number => Opcode::Builtin(number),
        })
    }

    fn positions(&self, table: &Table, slot: usize, count: usize) -> Checked<Vec<usize>> {
        let numbers = self.numbers::<i32>(table, slot)?.into_iter();
        numbers
            .map(|number| position(number, count, "a tensor"))
            .collect()
    }

    fn subgraph(
        &self,
        table: &Table,
        codes: &[Opcode],
        contents: &mut Contents,
    ) -> Checked<Subgraph> {
        let declared = self.tables(table, 0)?;
        let count = declared.len();
        let states_ranks = declared.iter().any(|tensor| tensor.has(8));
        let mut tensors = Vec::new();
        for tensor in &declared {
            tensors.push(self.declaration(tensor, count, states_ranks, contents)?);
        }
        Ok(Subgraph {
            tensors,
            inputs: self.positions(table, 1, count)?,
            outputs: self.positions(table, 2, count)?,
            operators: self.each(table, 3, |node| self.operator(node, codes, count))?,
        })
    }

    fn declaration(
        &self,
        table: &Table,
        tensor_count: usize,
        states_ranks: bool,
        contents: &mut Contents,
    ) -> Checked<Declaration> {
        let element = element(table.number(1, 0)?);
        let fixed = self.numbers::<i32>(table, 0)?;
        let open = self.numbers::<i32>(table, 7)?;
        if fixed.len().max(open.len()) >= Fact::MAX_RANK {
            return Err("a tensor has too many axes".into());
        }
        let sizes = if open.is_empty() { &fixed } else { &open };
        // Only newer files tell a scalar from a tensor of unknown rank.
        let has_rank = !sizes.is_empty() || !states_ranks || table.number(8, 0_u8)? != 0;
        let is_integer = match element {
            Element::Plain(dtype) => dtype.is_integer(),
            other => matches!(other, Element::Packed(..)),
        };
        let quantisation = self.quantisation(&table.table(4)?, tensor_count)?;
        Ok(Declaration {
            name: self.text(table, 3)?,
            element,
            shape: has_rank.then(|| sizes.iter().map(|&size| size.max(-1).into()).collect()),
            content: contents.of(self, table, element, &fixed)?,
            quantisation: quantisation.filter(|_| is_integer),
            is_state: table.number(5, 0_u8)? != 0,
        })
    }

    fn quantisation(&self, table: &Table, tensor_count: usize) -> Checked<Option<Quantisation>> {
        const BLOCKWISE: u8 = 2;
        let details = table.table(5)?;
        match table.number(4, 0_u8)? {
            0 => {}
            BLOCKWISE if details.number(1, 0_i32)? < 0 && !details.has(3) => {
                return Ok(Some(Quantisation::Blocks {
                    scales: position(details.number(0, 0_i32)?, tensor_count, "a tensor")?,
                    size: details.number(2, 0_u32)? as usize,
                }));
            }
            _ => return Ok(Some(Quantisation::Unknown)),
        }
        let scales = self.numbers::<f32>(table, 2)?;
        // Old converters write a scale of 0 for plain integers.
        if matches!(scales[..], [] | [0.0]) {
            return Ok(None);
        }
        Ok(Some(Quantisation::Affine {
            scales,
            zeros: self.numbers(table, 3)?,
            axis: table.number(6, 0_u32)? as usize,
        }))
    }

    fn operator(&self, table: &Table, codes: &[Opcode], tensor_count: usize) -> Checked<Operator> {
        let input = |number: i32| match number {
            -1 => Ok(None),
            _ => position(number, tensor_count, "a tensor").map(Some),
        };
        let inputs = self.numbers(table, 1)?.into_iter().map(input);
        let code = position(table.number(0, 0_u32)?, codes.len(), "an op")?;
        Ok(Operator {
            code: codes[code].clone(),
            inputs: inputs.collect::<Checked<_>>()?,
            outputs: self.positions(table, 2, tensor_count)?,
            options: table.table(if table.has(12) { 12 } else { 4 })?,
            custom_options: self.data(table, [5, 9, 10])?,
        })
    }

    fn signature(&self, table: &Table, subgraphs: &[Subgraph]) -> Checked<Signature> {
        let subgraph = position(table.number(4, 0_u32)?, subgraphs.len(), "a graph")?;
        let count = subgraphs[subgraph].tensors.len();
        let entry = |entry: &Table| {
            let tensor = position(entry.number(1, 0_u32)?, count, "a tensor")?;
            Ok((self.text(entry, 0)?, tensor))
        };
        Ok(Signature {
            key: self.text(table, 2)?,
            subgraph,
            inputs: self.each(table, 0, entry)?,
            outputs: self.each(table, 1, entry)?,
        })
    }
}
