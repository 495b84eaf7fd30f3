//! What each opcode of each release means, as instructions. Jumps still go to offsets.

use std::rc::Rc;

use unmoor_formats::marshal::Code;

use super::release::Release::{self, *};
use crate::instruction::Instruction::{self, *};
use crate::instruction::{self, CallLayout, Kind, Operator, Part};

/// An opcode with its argument.
pub struct Operation {
    pub name: &'static str,
    pub argument: usize,
    /// The offset at which the next one starts.
    pub end: usize,
}

pub struct Context<'a> {
    pub code: &'a Code,
    pub release: Release,
    /// Up to Python 3.4, a dict starts empty and is filled by STORE_MAP.
    pub stores_into_dicts: bool,
    /// Whether KW_NAMES has come since the last call.
    pub has_keyword_names: bool,
    pub instructions: Vec<Instruction>,
}

/// The operators in the order in which BINARY_OP numbers them. Shifts are not read.
const NUMBERED_OPERATORS: [Option<Operator>; 13] = [
    Some(Operator::Add),
    Some(Operator::And),
    Some(Operator::FloorDivide),
    None,
    Some(Operator::MatrixMultiply),
    Some(Operator::Multiply),
    Some(Operator::Modulo),
    Some(Operator::Or),
    Some(Operator::Power),
    None,
    Some(Operator::Subtract),
    Some(Operator::Divide),
    Some(Operator::Xor),
];

const COMPARISONS: [Operator; 6] = [
    Operator::Less,
    Operator::LessEqual,
    Operator::Equal,
    Operator::NotEqual,
    Operator::Greater,
    Operator::GreaterEqual,
];

/// The bits of MAKE_FUNCTION's argument, in the order in which their values lie on the stack.
const FUNCTION_PARTS: [(usize, Part); 5] = [
    (8, Part::Closure),
    (16, Part::Annotations),
    (4, Part::Annotations),
    (2, Part::KeywordDefaults),
    (1, Part::Defaults),
];

const NOT: Instruction = Prefix(instruction::Prefix::Not);

fn named_operator(name: &str) -> Option<Operator> {
    let name = name
        .strip_prefix("BINARY_")
        .or(name.strip_prefix("INPLACE_"))?;
    Some(match name {
        "ADD" => Operator::Add,
        "SUBTRACT" => Operator::Subtract,
        "MULTIPLY" => Operator::Multiply,
        "TRUE_DIVIDE" => Operator::Divide,
        "DIVIDE" => Operator::OldDivide,
        "FLOOR_DIVIDE" => Operator::FloorDivide,
        "MODULO" => Operator::Modulo,
        "POWER" => Operator::Power,
        "MATRIX_MULTIPLY" => Operator::MatrixMultiply,
        "AND" => Operator::And,
        "OR" => Operator::Or,
        "XOR" => Operator::Xor,
        _ => return None,
    })
}

/// `is` or `in`, or its opposite.
fn test(operator: Operator, is_negated: bool) -> Vec<Instruction> {
    if is_negated {
        vec![Binary(operator), NOT]
    } else {
        vec![Binary(operator)]
    }
}

impl Context<'_> {
    /// Adds the instructions of an opcode. `None` if its argument cannot be.
    pub fn lower(&mut self, operation: &Operation) -> Option<()> {
        let Operation { name, argument, .. } = *operation;
        let lowered = if name.contains("JUMP") || matches!(name, "FOR_ITER" | "SETUP_LOOP") {
            self.jump(operation)
        } else if name.contains("CALL_F") || matches!(name, "CALL" | "CALL_KW" | "CALL_METHOD") {
            self.call(name, argument)
        } else {
            let families = [
                Self::stack,
                Self::variable,
                Self::operator,
                Self::container,
                Self::function,
            ];
            families
                .iter()
                .find_map(|lower| lower(self, name, argument))
        };
        self.has_keyword_names |= name == "KW_NAMES";
        self.instructions.extend(lowered?);
        Some(())
    }

    fn name(&self, position: usize) -> Option<Rc<str>> {
        self.code.names.get(position).cloned()
    }

    fn local(&self, position: usize) -> Option<usize> {
        (position < self.code.locals.len()).then_some(position)
    }

    fn cell(&self, position: usize) -> Option<usize> {
        self.local(self.code.first_cell + position)
    }

    fn constant(&self, position: usize) -> Option<Instruction> {
        (position < self.code.constants.len()).then_some(PushConstant(position))
    }

    fn stack(&self, name: &str, argument: usize) -> Option<Vec<Instruction>> {
        Some(match name {
            "NOP" | "RESUME" | "PRECALL" | "NOT_TAKEN" | "TO_BOOL" | "GEN_START" => vec![],
            "COPY_FREE_VARS" | "UNARY_POSITIVE" | "PRINT_NEWLINE" | "CONVERT_VALUE" => vec![],
            "END_FOR" if self.release == V3_12 => vec![Pop, Pop],
            "POP_TOP" | "POP_ITER" | "END_FOR" | "PRINT_ITEM" => vec![Pop],
            "DUP_TOP" => vec![Copy(1)],
            "DUP_TOP_TWO" => vec![Copy(2), Copy(2)],
            "DUP_TOPX" if argument <= 3 => vec![Copy(argument); argument],
            "COPY" => vec![Copy(argument)],
            "SWAP" => vec![Swap(argument)],
            "ROT_TWO" => vec![Sink(2)],
            "ROT_THREE" => vec![Sink(3)],
            "ROT_FOUR" => vec![Sink(4)],
            "ROT_N" => vec![Sink(argument)],
            "PUSH_NULL" => vec![PushNull],
            "GET_ITER" => vec![Iterate],
            "POP_BLOCK" => vec![LeaveLoop],
            "BREAK_LOOP" => vec![Break],
            _ => return None,
        })
    }

    fn variable(&self, name: &str, argument: usize) -> Option<Vec<Instruction>> {
        let first = || self.local(argument >> 4);
        let second = || self.local(argument & 15);
        let flagged = || self.name(argument >> 1);
        let has_flag = argument & 1 == 1;
        Some(match name {
            "LOAD_CONST" | "KW_NAMES" => vec![self.constant(argument)?],
            "LOAD_SMALL_INT" => vec![PushInt(argument as i64)],
            "LOAD_ASSERTION_ERROR" => vec![PushBuiltIn("AssertionError")],
            "LOAD_COMMON_CONSTANT" => {
                let names = [
                    "AssertionError",
                    "NotImplementedError",
                    "tuple",
                    "all",
                    "any",
                ];
                vec![PushBuiltIn(names.get(argument)?)]
            }
            "LOAD_FAST" | "LOAD_FAST_CHECK" | "LOAD_FAST_BORROW" => {
                vec![LoadLocal(self.local(argument)?)]
            }
            "LOAD_FAST_AND_CLEAR" => vec![TakeLocal(self.local(argument)?)],
            "DELETE_FAST" => vec![TakeLocal(self.local(argument)?), Pop],
            "STORE_FAST" => vec![StoreLocal(self.local(argument)?)],
            "LOAD_FAST_LOAD_FAST" | "LOAD_FAST_BORROW_LOAD_FAST_BORROW" => {
                vec![LoadLocal(first()?), LoadLocal(second()?)]
            }
            "STORE_FAST_LOAD_FAST" => vec![StoreLocal(first()?), LoadLocal(second()?)],
            "STORE_FAST_STORE_FAST" => vec![StoreLocal(first()?), StoreLocal(second()?)],
            "MAKE_CELL" => vec![MakeCell(self.cell(argument)?)],
            "LOAD_CLOSURE" => vec![LoadLocal(self.cell(argument)?)],
            "LOAD_DEREF" => vec![LoadCell(self.cell(argument)?)],
            "STORE_DEREF" => vec![StoreCell(self.cell(argument)?)],
            "LOAD_GLOBAL" if self.release < V3_11 => vec![LoadGlobal(self.name(argument)?)],
            "LOAD_GLOBAL" if has_flag && self.release < V3_13 => {
                vec![PushNull, LoadGlobal(flagged()?)]
            }
            "LOAD_GLOBAL" if has_flag => vec![LoadGlobal(flagged()?), PushNull],
            "LOAD_GLOBAL" => vec![LoadGlobal(flagged()?)],
            "LOAD_ATTR" if self.release < V3_12 => vec![Attribute(self.name(argument)?)],
            "LOAD_ATTR" if has_flag => vec![Attribute(flagged()?), PushNull],
            "LOAD_ATTR" => vec![Attribute(flagged()?)],
            "LOAD_METHOD" => vec![Attribute(self.name(argument)?), PushNull],
            "IMPORT_NAME" => vec![Import(self.name(argument)?)],
            "IMPORT_FROM" => vec![Copy(1), Attribute(self.name(argument)?)],
            _ => return None,
        })
    }

    fn operator(&self, name: &str, argument: usize) -> Option<Vec<Instruction>> {
        let subscript_by_slice = [Build(Kind::Slice, 2), Subscript];
        Some(match (name, argument) {
            ("UNARY_NEGATIVE", _) => vec![Prefix(instruction::Prefix::Minus)],
            ("UNARY_INVERT", _) => vec![Prefix(instruction::Prefix::Invert)],
            ("UNARY_NOT", _) => vec![NOT],
            ("INPLACE_ADD", _) | ("BINARY_OP", 13) => vec![AddInPlace],
            ("BINARY_SUBSCR", _) | ("BINARY_OP", 26) => vec![Subscript],
            ("BINARY_OP", ..26) => vec![Binary(NUMBERED_OPERATORS[argument % 13]?)],
            ("COMPARE_OP", 6..10) if self.release <= V3_8 => {
                let operator = [Operator::In, Operator::Is][argument / 8];
                test(operator, argument % 2 == 1)
            }
            ("COMPARE_OP", _) => {
                let shift = match self.release {
                    V3_12 => 4,
                    V3_13 | V3_14 => 5,
                    _ => 0,
                };
                vec![Binary(*COMPARISONS.get(argument >> shift)?)]
            }
            ("IS_OP", _) => test(Operator::Is, argument == 1),
            ("CONTAINS_OP", _) => test(Operator::In, argument == 1),
            ("SLICE+0", _) => [[PushNone, PushNone], subscript_by_slice].concat(),
            ("SLICE+1", _) => [&[PushNone][..], &subscript_by_slice].concat(),
            ("SLICE+2", _) => [[PushNone, Swap(2)], subscript_by_slice].concat(),
            ("SLICE+3" | "BINARY_SLICE", _) => subscript_by_slice.into(),
            ("STORE_SUBSCR", _) => vec![StoreItem],
            ("FORMAT_VALUE", 4..) | ("FORMAT_WITH_SPEC", _) => vec![Format(2)],
            ("FORMAT_VALUE" | "FORMAT_SIMPLE", _) => vec![Format(1)],
            ("BUILD_STRING", _) => vec![Format(argument)],
            _ => vec![Binary(named_operator(name)?)],
        })
    }

    fn container(&self, name: &str, argument: usize) -> Option<Vec<Instruction>> {
        let append = |count, depth| Append { count, depth };
        Some(match name {
            "BUILD_TUPLE" => vec![Build(Kind::Tuple, argument)],
            "BUILD_LIST" => vec![Build(Kind::List, argument)],
            "BUILD_SLICE" if matches!(argument, 2 | 3) => vec![Build(Kind::Slice, argument)],
            "BUILD_MAP" if self.stores_into_dicts => vec![Build(Kind::Dict, 0)],
            "BUILD_MAP" => vec![Build(Kind::Dict, 2 * argument)],
            "BUILD_CONST_KEY_MAP" => vec![BuildWithKeys(argument)],
            "STORE_MAP" => vec![Swap(2), append(2, 1)],
            "MAP_ADD" if self.release < V3_8 => vec![Swap(2), append(2, argument)],
            "MAP_ADD" => vec![append(2, argument)],
            "LIST_APPEND" => vec![append(1, argument)],
            "LIST_EXTEND" | "DICT_MERGE" | "DICT_UPDATE" => vec![Extend(argument)],
            "LIST_TO_TUPLE" => vec![Join(Kind::Tuple, 1)],
            "BUILD_LIST_UNPACK" => vec![Join(Kind::List, argument)],
            "BUILD_TUPLE_UNPACK" | "BUILD_TUPLE_UNPACK_WITH_CALL" => {
                vec![Join(Kind::Tuple, argument)]
            }
            "BUILD_MAP_UNPACK" | "BUILD_MAP_UNPACK_WITH_CALL" => {
                vec![Join(Kind::Dict, argument & 255)]
            }
            "UNPACK_SEQUENCE" => vec![Unpack {
                before: argument,
                after: None,
            }],
            "UNPACK_EX" => vec![Unpack {
                before: argument & 255,
                after: Some(argument >> 8),
            }],
            _ => return None,
        })
    }

    fn function(&self, name: &str, argument: usize) -> Option<Vec<Instruction>> {
        let given_parts = FUNCTION_PARTS.iter().filter(|(bit, _)| argument & bit != 0);
        let set_parts = given_parts.map(|&(_, part)| SetPart(part));
        Some(match (name, argument) {
            ("RETURN_VALUE", _) => vec![Return],
            ("RETURN_CONST", _) => vec![self.constant(argument)?, Return],
            ("RETURN_GENERATOR", _) => vec![PushNone],
            ("YIELD_VALUE", _) => vec![Yield],
            ("RAISE_VARARGS" | "RERAISE", _) => vec![Raise],
            // These three end a generator that fails, are unary plus, and make a list a tuple.
            ("CALL_INTRINSIC_1", 3) => vec![Raise],
            ("CALL_INTRINSIC_1", 5) => vec![],
            ("CALL_INTRINSIC_1", 6) => vec![Join(Kind::Tuple, 1)],
            ("SET_FUNCTION_ATTRIBUTE", _) => set_parts.collect(),
            ("MAKE_FUNCTION" | "MAKE_CLOSURE", _) => {
                let mut made = Vec::new();
                if (V3_4..V3_11).contains(&self.release) {
                    // This is the qualified name.
                    made.push(Pop);
                }
                made.push(MakeFunction);
                match self.release {
                    V2_7 | V3_4 => made.extend(old_function_parts(name, argument)?),
                    V3_13 | V3_14 => {}
                    _ => made.extend(set_parts),
                }
                made
            }
            _ => return None,
        })
    }

    fn call(&mut self, name: &str, argument: usize) -> Option<Vec<Instruction>> {
        let mut layout = CallLayout {
            has_neighbour: self.release >= V3_11 || name == "CALL_METHOD",
            ..CallLayout::default()
        };
        if self.release <= V3_4 {
            layout.values = argument & 255;
            layout.pairs = argument >> 8;
            layout.has_sequence = name.contains("_VAR");
            layout.has_mapping = name.ends_with("_KW");
        } else if name == "CALL_FUNCTION_EX" {
            layout.has_sequence = true;
            layout.has_mapping = self.release == V3_14 || argument & 1 == 1;
        } else {
            layout.values = argument;
            layout.has_names = name.ends_with("_KW") || std::mem::take(&mut self.has_keyword_names);
        }
        Some(vec![Call(layout)])
    }

    fn jump(&self, operation: &Operation) -> Option<Vec<Instruction>> {
        let Operation { name, end, .. } = *operation;
        let distance = operation.argument * if self.release < V3_10 { 1 } else { 2 };
        let was_always_relative = matches!(name, "JUMP_FORWARD" | "FOR_ITER" | "SETUP_LOOP");
        let target = if name.contains("BACKWARD") {
            end.checked_sub(distance)?
        } else if was_always_relative || self.release >= V3_11 {
            end + distance
        } else {
            distance
        };
        let is_none = |truth| vec![PushNone, Binary(Operator::Is), JumpIf(truth, target)];
        Some(
            match name.split_once("_IF_").map(|(_, condition)| condition) {
                None if name == "FOR_ITER" => vec![Next(target)],
                None if name == "SETUP_LOOP" => vec![EnterLoop(target)],
                None => vec![Jump(target)],
                Some("TRUE") => vec![JumpIf(true, target)],
                Some("FALSE") => vec![JumpIf(false, target)],
                Some("TRUE_OR_POP") => vec![Copy(1), JumpIf(true, target), Pop],
                Some("FALSE_OR_POP") => vec![Copy(1), JumpIf(false, target), Pop],
                Some("NONE") => is_none(true),
                Some(_) => is_none(false),
            },
        )
    }
}

/// Up to Python 3.5, each default lies on the stack on its own.
fn old_function_parts(name: &str, default_count: usize) -> Option<Vec<Instruction>> {
    // The higher bits count keyword defaults and annotations.
    if default_count > 255 {
        return None;
    }
    let mut parts = Vec::new();
    if name == "MAKE_CLOSURE" {
        parts.push(SetPart(Part::Closure));
    }
    parts.extend([Sink(default_count + 1), Build(Kind::Tuple, default_count)]);
    parts.extend([Swap(2), SetPart(Part::Defaults)]);
    Some(parts)
}
