//! Cuts bytecode into opcodes, and gives the instructions that they stand for.

use rustc_hash::FxHashMap;
use unmoor_formats::marshal::Code;

use super::lower::{Context, Operation};
use super::release::Release;
use crate::instruction::Instruction;

/// Before Python 3.6, opcodes from this number on have an argument of two bytes.
const FIRST_WITH_ARGUMENT: u8 = 90;

/// The opcodes, each with the offset at which it starts. `None` unless all are known.
fn operations(bytecode: &[u8], release: Release) -> Option<Vec<(usize, Operation)>> {
    let mut operations = Vec::new();
    let mut offset = 0;
    let mut start = 0;
    let mut extension = 0;
    while let Some(&number) = bytecode.get(offset) {
        let (name, caches) = release.opcode(number)?;
        let width = match release {
            Release::V2_7 | Release::V3_4 if number < FIRST_WITH_ARGUMENT => 0,
            Release::V2_7 | Release::V3_4 => 2,
            _ => 1,
        };
        let bytes = bytecode.get(offset + 1..offset + 1 + width)?.iter().rev();
        let argument = bytes.fold(extension, |high, &low| high << 8 | usize::from(low));
        offset += 1 + width;
        // Python empties the caches as it writes code, and their number tells releases apart.
        let cache = bytecode.get(offset..offset + 2 * caches)?;
        if cache.iter().any(|&byte| byte != 0) || argument > usize::from(u16::MAX) {
            return None;
        }
        offset += cache.len();
        if name == "EXTENDED_ARG" {
            extension = argument;
            continue;
        }
        let operation = Operation {
            name,
            argument,
            end: offset,
        };
        operations.push((start, operation));
        start = offset;
        extension = 0;
    }
    Some(operations)
}

/// Before Python 3.11, a function's cells are made as it is called.
fn make_cells(code: &Code) -> Vec<Instruction> {
    let mut instructions = Vec::new();
    for cell in code.first_cell..code.locals.len() - code.free_count {
        let variables = &code.locals[..code.first_cell];
        if let Some(parameter) = variables.iter().position(|own| *own == code.locals[cell]) {
            instructions.push(Instruction::TakeLocal(parameter));
            instructions.push(Instruction::StoreLocal(cell));
        }
        instructions.push(Instruction::MakeCell(cell));
    }
    instructions
}

/// The instructions of some code, if it is valid in this release and uses only what we read.
pub fn decode(code: &Code, release: Release) -> Option<Vec<Instruction>> {
    let operations = operations(&code.bytecode, release)?;
    let mut context = Context {
        code,
        release,
        stores_into_dicts: operations.iter().any(|(_, own)| own.name == "STORE_MAP"),
        has_keyword_names: false,
        instructions: Vec::new(),
    };
    if release < Release::V3_11 {
        context.instructions = make_cells(code);
    }
    let mut positions = FxHashMap::default();
    for (start, operation) in &operations {
        positions.insert(*start, context.instructions.len());
        context.lower(operation)?;
    }
    let mut instructions = context.instructions;
    // An iterator that has run out leaves two values, which old releases do not pop themselves.
    let mut exits = Vec::new();
    let count = instructions.len();
    for instruction in &mut instructions {
        let needs_exit = release < Release::V3_12 && matches!(instruction, Instruction::Next(_));
        let Some(target) = instruction.target_mut() else {
            continue;
        };
        *target = *positions.get(target)?;
        if needs_exit {
            let after = std::mem::replace(target, count + exits.len());
            exits.extend([Instruction::Pop, Instruction::Pop, Instruction::Jump(after)]);
        }
    }
    let ends = matches!(
        instructions.last()?,
        Instruction::Return | Instruction::Raise | Instruction::Jump(_)
    );
    instructions.extend(exits);
    ends.then_some(instructions)
}
