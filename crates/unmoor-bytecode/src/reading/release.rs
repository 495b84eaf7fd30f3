//! The releases of Python whose bytecode differs, and the numbers of their opcodes.

use std::sync::LazyLock;

use unmoor_formats::marshal::{Code, Layout};

/// The first of some releases that one table serves. They are in the order of the columns of
/// `opcodes.txt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    V2_7,
    V3_4,
    V3_6,
    V3_8,
    V3_10,
    V3_11,
    V3_12,
    V3_13,
    V3_14,
}

/// An opcode's name, and how many cache entries follow it.
pub type Opcode = (&'static str, usize);

const RELEASE_COUNT: usize = Release::V3_14 as usize + 1;

fn table() -> Vec<[Option<Opcode>; 256]> {
    let mut table = vec![[None; 256]; RELEASE_COUNT];
    for line in include_str!("opcodes.txt").lines().skip(1) {
        let mut cells = line.split(' ');
        let name = cells.next().unwrap_or_default();
        for (opcodes, cell) in table.iter_mut().zip(cells) {
            let (number, caches) = cell.split_once('+').unwrap_or((cell, "0"));
            if let (Ok(number), Ok(caches)) = (number.parse::<u8>(), caches.parse()) {
                opcodes[usize::from(number)] = Some((name, caches));
            }
        }
    }
    table
}

impl Release {
    /// The releases that can have written this code.
    pub fn candidates(layout: Layout, code: &Code) -> &'static [Self] {
        match layout {
            Layout::Python2 => &[Self::V2_7],
            Layout::Python3 => &[Self::V3_4, Self::V3_6],
            Layout::Python3_8 if lines_cover_all_bytecode(code) => &[Self::V3_10],
            // A backslash among the lengths may have become a slash.
            Layout::Python3_8 if code.lines.contains(&b'/') => &[Self::V3_8, Self::V3_10],
            Layout::Python3_8 => &[Self::V3_8],
            Layout::Python3_11 => &[Self::V3_11, Self::V3_12, Self::V3_13, Self::V3_14],
        }
    }

    pub fn opcode(self, number: u8) -> Option<Opcode> {
        static TABLE: LazyLock<Vec<[Option<Opcode>; 256]>> = LazyLock::new(table);
        TABLE[self as usize][usize::from(number)]
    }
}

/// Python 3.10 lists the length of every line's bytecode. Earlier ones leave out the last line.
fn lines_cover_all_bytecode(code: &Code) -> bool {
    let lengths = code.lines.iter().step_by(2);
    lengths.map(|&length| usize::from(length)).sum::<usize>() == code.bytecode.len()
}
