//! The protobuf text format. Unknown fields are skipped, since real files hold many.

use std::str::FromStr;

use bytes::Bytes;

use super::DataType;

const MAX_DEPTH: usize = 100;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

type Read<T = ()> = Result<T, String>;

/// A message that can be read from text.
pub trait Fields: Default {
    /// Reads the value that follows a field's name.
    fn read_field(&mut self, name: &[u8], text: &mut Reader) -> Read;
}

pub trait FromText {
    fn read(&mut self, text: &mut Reader) -> Read;
}

/// The name of the first field, if the bytes begin as a text message does.
pub fn first_text_field(bytes: &[u8]) -> Option<&[u8]> {
    let mut text = Reader::new(&bytes[..bytes.len().min(1 << 16)]);
    let is_plain = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    if !bytes.iter().take(256).all(is_plain) {
        return None;
    }
    let name = text.word();
    (!name.is_empty() && matches!(text.peek(), Some(b':' | b'{' | b'<'))).then_some(name)
}

pub fn parse<M: Fields>(bytes: &[u8]) -> Read<M> {
    let mut message = M::default();
    let mut text = Reader::new(bytes);
    text.fields(&mut message, None).map_err(|cause| {
        let line = 1 + bytes[..bytes.len() - text.rest.len()]
            .iter()
            .filter(|&&byte| byte == b'\n')
            .count();
        format!("line {line}: {cause}")
    })?;
    Ok(message)
}

/// A position in a text message.
pub struct Reader<'a> {
    rest: &'a [u8],
    depth: usize,
}

#[derive(Default)]
struct Ignored;

impl Fields for Ignored {
    fn read_field(&mut self, _: &[u8], text: &mut Reader) -> Read {
        text.skip_value()
    }
}

impl<'a> Reader<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes),
            depth: 0,
        }
    }

    fn take_while(&mut self, limit: usize, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let bytes = self.rest.iter().take(limit);
        let length = bytes.take_while(|&&byte| wanted(byte)).count();
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn peek(&mut self) -> Option<u8> {
        loop {
            self.rest = self.rest.trim_ascii_start();
            match self.rest.first() {
                Some(b'#') => self.take_while(usize::MAX, |byte| byte != b'\n'),
                next => return next.copied(),
            };
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        self.peek() == Some(byte) && self.rest.split_off_first().is_some()
    }

    fn expected<T>(&mut self, what: &str) -> Read<T> {
        Err(match self.peek() {
            Some(byte) => format!("expected {what}, found '{}'", byte.escape_ascii()),
            None => format!("expected {what}, but the text ends"),
        })
    }

    fn word(&mut self) -> &'a [u8] {
        self.peek();
        self.take_while(usize::MAX, |byte| {
            byte.is_ascii_alphanumeric() || b"_.+-".contains(&byte)
        })
    }

    fn scalar<T>(&mut self, what: &str, parse: impl Fn(&str) -> Option<T>) -> Read<T> {
        match String::from_utf8_lossy(self.word()) {
            word if word.is_empty() => self.expected(what),
            word => parse(&word).ok_or_else(|| format!("expected {what}, found '{word}'")),
        }
    }

    fn fields<M: Fields>(&mut self, message: &mut M, close: Option<u8>) -> Read {
        while self.peek() != close {
            // The type of an `Any` stands in brackets, in place of a name.
            let name = if self.eat(b'[') {
                let name = self.take_while(usize::MAX, |byte| byte != b']');
                self.eat(b']');
                name
            } else {
                self.word()
            };
            if name.is_empty() {
                return self.expected("a field name");
            }
            self.eat(b':');
            message.read_field(name, self)?;
            let _separated = self.eat(b',') || self.eat(b';');
        }
        self.rest.split_off_first();
        Ok(())
    }

    /// Reads one item, or a bracketed list of them.
    fn repeated(&mut self, mut item: impl FnMut(&mut Self) -> Read) -> Read {
        if !self.eat(b'[') {
            return item(self);
        }
        while !self.eat(b']') {
            item(self)?;
            self.eat(b',');
        }
        Ok(())
    }

    /// Passes over the value of a field that is not needed.
    pub fn skip_value(&mut self) -> Read {
        self.repeated(|text| match text.peek() {
            Some(b'{' | b'<') => Ignored.read(text),
            Some(b'"' | b'\'') => text.string().map(drop),
            _ => text.scalar("a value", |_| Some(())),
        })
    }

    /// Reads a message, and gives its binary form.
    pub fn encoded<M: Fields + prost::Message>(&mut self) -> Read<Bytes> {
        let mut message = M::default();
        message.read(self)?;
        Ok(message.encode_to_vec().into())
    }

    /// Reads quoted strings that follow each other, as one.
    fn string(&mut self) -> Read<Vec<u8>> {
        if !matches!(self.peek(), Some(b'"' | b'\'')) {
            return self.expected("a string");
        }
        let mut bytes = Vec::new();
        while let Some(quote @ (b'"' | b'\'')) = self.peek() {
            self.eat(quote);
            loop {
                bytes.extend(self.take_while(usize::MAX, |byte| {
                    byte != quote && byte != b'\\' && byte != b'\n'
                }));
                match self.rest.split_off_first() {
                    Some(b'\\') => self.escape(&mut bytes)?,
                    Some(&byte) if byte == quote => break,
                    _ => return Err("a string is not closed".into()),
                }
            }
        }
        Ok(bytes)
    }

    fn number(&mut self, radix: u32, digits: usize) -> Option<u32> {
        let digits = self.take_while(digits, |byte| char::from(byte).is_digit(radix));
        digits
            .iter()
            .filter_map(|&byte| char::from(byte).to_digit(radix))
            .reduce(|sum, digit| sum * radix + digit)
    }

    fn escape(&mut self, out: &mut Vec<u8>) -> Read {
        if let Some(octal) = self.number(8, 3) {
            out.push(octal as u8);
            return Ok(());
        }
        let invalid = || "a string holds an invalid escape".to_owned();
        match *self.rest.split_off_first().ok_or_else(invalid)? {
            b'x' | b'X' => out.push(self.number(16, 2).ok_or_else(invalid)? as u8),
            letter @ (b'u' | b'U') => {
                let code = self
                    .number(16, if letter == b'u' { 4 } else { 8 })
                    .and_then(char::from_u32);
                out.extend(code.ok_or_else(invalid)?.to_string().bytes());
            }
            letter => {
                let known = b"abfnrtv\\'\"?"
                    .iter()
                    .position(|&known| known == letter)
                    .ok_or_else(invalid)?;
                out.push(b"\x07\x08\x0c\n\r\t\x0b\\'\"?"[known]);
            }
        }
        Ok(())
    }
}

impl<M: Fields> FromText for M {
    fn read(&mut self, text: &mut Reader) -> Read {
        let Some((_, close)) = [(b'{', b'}'), (b'<', b'>')]
            .into_iter()
            .find(|&(open, _)| text.eat(open))
        else {
            return text.expected("'{'");
        };
        text.depth += 1;
        if text.depth > MAX_DEPTH {
            return Err(format!("messages nest over {MAX_DEPTH} deep"));
        }
        text.fields(self, Some(close))?;
        text.depth -= 1;
        Ok(())
    }
}

impl<T: FromText + Default> FromText for Option<T> {
    fn read(&mut self, text: &mut Reader) -> Read {
        self.get_or_insert_default().read(text)
    }
}

impl<M: Fields> Fields for Box<M> {
    fn read_field(&mut self, name: &[u8], text: &mut Reader) -> Read {
        M::read_field(self, name, text)
    }
}

impl<T: FromText + Default> FromText for Vec<T> {
    fn read(&mut self, text: &mut Reader) -> Read {
        text.repeated(|text| {
            let mut item = T::default();
            item.read(text).map(|()| self.push(item))
        })
    }
}

impl FromText for Bytes {
    fn read(&mut self, text: &mut Reader) -> Read {
        *self = text.string()?.into();
        Ok(())
    }
}

impl FromText for String {
    fn read(&mut self, text: &mut Reader) -> Read {
        *self = String::from_utf8(text.string()?).map_err(|error| error.to_string())?;
        Ok(())
    }
}

impl FromText for i64 {
    fn read(&mut self, text: &mut Reader) -> Read {
        *self = text.scalar("an integer", |word| word.parse().ok())?;
        Ok(())
    }
}

impl FromText for u32 {
    fn read(&mut self, text: &mut Reader) -> Read {
        *self = text.scalar("an integer", |word| word.parse().ok())?;
        Ok(())
    }
}

impl FromText for u64 {
    fn read(&mut self, text: &mut Reader) -> Read {
        *self = text.scalar("an integer", |word| word.parse().ok())?;
        Ok(())
    }
}

/// The only enum that we read is the data type.
impl FromText for i32 {
    fn read(&mut self, text: &mut Reader) -> Read {
        *self = text.scalar("an integer", |word| {
            word.parse().ok().or_else(|| DataType::number(word))
        })?;
        Ok(())
    }
}

impl FromText for f32 {
    fn read(&mut self, text: &mut Reader) -> Read {
        *self = text.scalar("a number", parse_float)?;
        Ok(())
    }
}

impl FromText for f64 {
    fn read(&mut self, text: &mut Reader) -> Read {
        *self = text.scalar("a number", parse_float)?;
        Ok(())
    }
}

impl FromText for bool {
    fn read(&mut self, text: &mut Reader) -> Read {
        *self = text.scalar("true or false", |word| match word {
            "true" | "True" | "t" | "1" => Some(true),
            "false" | "False" | "f" | "0" => Some(false),
            _ => None,
        })?;
        Ok(())
    }
}

/// A number may end in `f`, and so does `inf`.
fn parse_float<T: FromStr>(word: &str) -> Option<T> {
    let without_suffix = || word.trim_end_matches('f').parse().ok();
    word.parse().ok().or_else(without_suffix)
}

#[cfg(test)]
mod tests {
    use super::super::tensorflow::GraphDef;
    use super::*;

    #[test]
    fn reads_every_spelling_and_skips_unknown_fields() {
        let text = "\u{feff}# note\r\nnode < name: 'a' \"\\142\\x63\\n\"; input: ['x', 'y'], \
                    future { a: [1, 2] b: Z }\r\n\
                    attr { key: 'v' value: { list { f: [-inf, 1.5f] type: DT_INT64 } } } >";
        assert_eq!(first_text_field(text.as_bytes()).unwrap(), b"node");
        let node = &parse::<GraphDef>(text.as_bytes()).unwrap().node[0];
        assert_eq!((&*node.name, node.input.join("+")), ("abc\n", "x+y".into()));
        let list = node.attr("v").unwrap().list.as_ref().unwrap();
        assert_eq!(
            (&list.f[..], &list.r#type[..]),
            (&[f32::NEG_INFINITY, 1.5][..], &[9][..])
        );
    }

    #[test]
    fn names_the_line_of_a_fault() {
        let fault = |text: &str| parse::<GraphDef>(text.as_bytes()).unwrap_err();
        assert_eq!(
            fault("node {\n name: 'a'\n"),
            "line 3: expected a field name, but the text ends"
        );
        assert_eq!(
            fault("node { name: 5 }"),
            "line 1: expected a string, found '5'"
        );
        assert_eq!(
            fault(&"a {".repeat(100_000)),
            "line 1: messages nest over 100 deep"
        );
    }
}
