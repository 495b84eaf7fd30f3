//! Finds what some marshalled bytes can mean. A file does not name its Python, and Keras on
//! Windows turned each backslash among the bytes into a slash.

mod decode;
mod lower;
mod release;

use unmoor_formats::marshal::{self, Code, Constant, Layout};

use crate::instruction::Instruction;
use release::Release;

const LAYOUTS: [Layout; 4] = [
    Layout::Python2,
    Layout::Python3,
    Layout::Python3_8,
    Layout::Python3_11,
];

/// How many ways to put backslashes back are tried at most.
const MAX_REPAIRS: usize = 256;
/// How many bytes of bytecode all functions in one program may have.
const MAX_BYTECODE: usize = 64 << 10;

/// One valid reading.
#[derive(Default)]
pub struct Program {
    /// The function's own code is last.
    pub codes: Vec<Code>,
    /// Those of each code.
    pub instructions: Vec<Vec<Instruction>>,
    pub is_python_2: bool,
    /// Whether it takes some slash for a backslash.
    pub is_repaired: bool,
}

impl Program {
    pub fn main(&self) -> &Code {
        &self.codes[self.codes.len() - 1]
    }

    /// Whether the source lay on a drive of Windows.
    pub fn is_from_windows(&self) -> bool {
        matches!(self.main().file.as_bytes(), [_, b':', b'/', ..])
    }

    /// How many of its floats are short enough for someone to have typed them.
    fn typed_floats(&self) -> usize {
        let constants = self.codes.iter().flat_map(|code| &*code.constants);
        let leaves = constants.flat_map(|constant| match constant {
            Constant::Tuple(items) => items,
            other => std::slice::from_ref(other),
        });
        let is_typed = |constant: &&Constant| match constant {
            Constant::Float(float) => format!("{float:e}").len() < 13,
            _ => false,
        };
        leaves.take(MAX_BYTECODE).filter(is_typed).count()
    }
}

/// The code in some bytes as they are, in whichever layout they have. Its instructions are unread.
pub fn codes(bytes: &[u8]) -> Option<Vec<Code>> {
    let mut layouts = LAYOUTS.into_iter();
    layouts.find_map(|layout| marshal::read(bytes, layout).codes)
}

/// The distinct programs that some code is in the releases that can have written it.
fn programs(codes: &[Code], layout: Layout) -> Vec<Program> {
    let mut programs: Vec<Program> = Vec::new();
    let size: usize = codes.iter().map(|code| code.bytecode.len()).sum();
    let (Some(main), ..=MAX_BYTECODE) = (codes.last(), size) else {
        return programs;
    };
    for &release in Release::candidates(layout, main) {
        let decoded = codes.iter().map(|code| decode::decode(code, release));
        if let Some(instructions) = decoded.collect::<Option<Vec<_>>>()
            && programs
                .iter()
                .all(|other| other.instructions != instructions)
        {
            programs.push(Program {
                codes: codes.to_vec(),
                instructions,
                is_python_2: release == Release::V2_7,
                is_repaired: false,
            });
        }
    }
    programs
}

/// Whether Keras on Windows can have written these bytes.
fn may_lack_backslashes(bytes: &[u8]) -> bool {
    let is_from_unix = |codes: Vec<Code>| {
        let file = codes.last().map(|main| main.file.as_bytes());
        matches!(file, Some([b'/', second, ..]) if *second != b'/')
    };
    !bytes.contains(&b'\\') && !codes(bytes).is_some_and(is_from_unix)
}

/// Every valid reading, with the unrepaired ones first. `None` if there are too many to try.
pub fn readings(bytes: &[u8]) -> Option<Vec<Program>> {
    let needs_repairs = may_lack_backslashes(bytes);
    // The work grows with the size of the code, so a large one gets fewer tries.
    let max_repairs = MAX_REPAIRS.min(4 * marshal::MAX_BYTES / bytes.len().max(1));
    let mut readings = Vec::new();
    for layout in LAYOUTS {
        // Each holds the offsets that get a backslash, in order.
        let mut repairs = vec![Vec::new()];
        let mut next = 0;
        while let Some(offsets) = repairs.get(next).cloned() {
            let mut repaired = bytes.to_vec();
            offsets.iter().for_each(|&at: &usize| repaired[at] = b'\\');
            let read = marshal::read(&repaired, layout);
            for mut program in programs(&read.codes.unwrap_or_default(), layout) {
                program.is_repaired = !offsets.is_empty();
                readings.push(program);
            }
            for slash in read.slashes {
                if needs_repairs && offsets.last() < Some(&slash) {
                    repairs.push([&offsets[..], &[slash]].concat());
                }
                if repairs.len() > max_repairs {
                    return None;
                }
            }
            next += 1;
        }
    }
    // A changed byte turns 0.11 into 0.10999999999984.
    let most_typed = readings.iter().map(Program::typed_floats).max();
    readings.retain(|program| Some(program.typed_floats()) == most_typed);
    readings.sort_by_key(|program| program.is_repaired);
    Some(readings)
}
