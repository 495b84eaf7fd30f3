//! The ways in which old protocols spell numbers and bytes as text.

use std::str::FromStr;

use super::Node;

pub(super) fn parse<T: FromStr>(line: &[u8]) -> Option<T> {
    str::from_utf8(line).ok()?.parse().ok()
}

pub(super) fn integer(line: &[u8]) -> Option<Node> {
    let line = line.strip_suffix(b"L").unwrap_or(line);
    let digits = line.strip_prefix(b"-").unwrap_or(line);
    match line {
        b"00" | b"01" => Some(Node::Bool(line == b"01")),
        _ if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) => None,
        _ => Some(parse(line).map_or(Node::Opaque, Node::Int)),
    }
}

/// The bytes that UTF-8 text stands for, if all its characters are Latin-1.
pub(super) fn latin1(text: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((byte, after)) = latin1_byte(rest) {
        bytes.push(byte);
        rest = after;
    }
    rest.is_empty().then_some(bytes)
}

/// The first of those bytes, and the text after it.
pub(super) fn latin1_byte(text: &[u8]) -> Option<(u8, &[u8])> {
    match text {
        [ascii @ ..0x80, rest @ ..] => Some((*ascii, rest)),
        [high @ (0xc2 | 0xc3), low, rest @ ..] => Some((high << 6 | low & 0x3f, rest)),
        _ => None,
    }
}

fn hexadecimal(rest: &mut &[u8], digits: usize) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(rest.split_off(..digits)?).ok()?, 16).ok()
}

/// UTF-8 for a line in `raw-unicode-escape`.
pub(super) fn escaped(mut line: &[u8]) -> Option<Vec<u8>> {
    let mut text = String::new();
    while let Some(&byte) = line.split_off_first() {
        text.push(match (byte, line) {
            (b'\\', [kind @ (b'u' | b'U'), rest @ ..]) => {
                line = rest;
                let code = hexadecimal(&mut line, if *kind == b'u' { 4 } else { 8 })?;
                char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
            }
            _ => byte.into(),
        });
    }
    Some(text.into())
}

/// The bytes of a string as Python 2's `repr` writes it.
pub(super) fn quoted(line: &[u8]) -> Option<Vec<u8>> {
    let [b'\'' | b'"', inner @ .., b'\'' | b'"'] = line else {
        return None;
    };
    let mut bytes = Vec::new();
    let mut rest = inner;
    while let Some(&byte) = rest.split_off_first() {
        bytes.push(match byte {
            b'\\' => match *rest.split_off_first()? {
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                b'x' => hexadecimal(&mut rest, 2)? as u8,
                itself => itself,
            },
            _ => byte,
        });
    }
    Some(bytes)
}
