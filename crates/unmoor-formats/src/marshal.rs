//! A function's code as `marshal.dumps` writes it, from Python 2.7 to 3.14.

use std::rc::Rc;

/// The most bytes that a function may take.
pub const MAX_BYTES: usize = 256 << 10;
/// How many functions and comprehensions it may hold.
const MAX_CODES: usize = 256;
/// How deep its constants may nest.
const MAX_DEPTH: usize = 32;

/// In a type code, it says that later objects may refer to this one.
const REMEMBERED: u8 = 0x80;
/// The kind of a local name that belongs to an enclosing function.
const FREE: u8 = 0x80;

/// The fields that a code object has, named after the first Python that wrote them so.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Python 2.7.
    Python2,
    /// Up to 3.7.
    Python3,
    /// Up to 3.10.
    Python3_8,
    /// All later ones.
    Python3_11,
}

/// What a function's code can hold.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "they are Python's own types")]
pub enum Constant {
    None,
    Ellipsis,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A `str`, in UTF-8, or `bytes`.
    Text(Rc<[u8]>),
    /// A tuple or a frozen set.
    Tuple(Rc<[Constant]>),
    Slice(Rc<[Constant]>),
    /// A position in [`Marshalled::codes`].
    Code(usize),
    /// A complex number, or an integer of over 64 bits.
    Other,
}

/// The code of one function or comprehension.
#[derive(Clone, Debug, Default)]
pub struct Code {
    /// The function's name.
    pub name: String,
    /// The file of its source.
    pub file: String,
    /// How many parameters it takes by position.
    pub positional_count: usize,
    /// How many it takes only by keyword.
    pub keyword_count: usize,
    /// Python's `co_flags`.
    pub flags: u32,
    /// The instructions.
    pub bytecode: Rc<[u8]>,
    /// The constants that they load.
    pub constants: Rc<[Constant]>,
    /// The globals, attributes and modules that they name.
    pub names: Vec<Rc<str>>,
    /// Its parameters and other variables, then its cells, and last its free variables.
    pub locals: Vec<Rc<str>>,
    /// The position in `locals` from which instructions count cells. It is 0 from Python 3.11.
    pub first_cell: usize,
    /// How many of `locals` belong to enclosing functions.
    pub free_count: usize,
    /// The table that maps instructions to lines.
    pub lines: Rc<[u8]>,
}

/// What reading gave.
pub struct Marshalled {
    /// Each code object after those that it holds, so the function's own is last. `None` if the
    /// bytes are no code of this layout.
    pub codes: Option<Vec<Code>>,
    /// The offsets of the slashes that were read as a length, a number or an instruction. On
    /// Windows, Keras writes a slash in place of each backslash.
    pub slashes: Vec<usize>,
}

/// An object, and how deep it nests.
type Nested = (Constant, usize);

struct Reader<'a> {
    bytes: &'a [u8],
    offset: usize,
    layout: Layout,
    /// The objects that later ones refer to. One that is still being read is `None`.
    remembered: Vec<Option<Nested>>,
    codes: Vec<Code>,
    slashes: Vec<usize>,
}

/// Reads bytes that are one code object and nothing more.
pub fn read(bytes: &[u8], layout: Layout) -> Marshalled {
    let mut reader = Reader {
        bytes: bytes.get(..MAX_BYTES).unwrap_or(bytes),
        offset: 0,
        layout,
        remembered: Vec::new(),
        codes: Vec::new(),
        slashes: Vec::new(),
    };
    let is_code = matches!(reader.object(0), Some((Constant::Code(_), _)));
    Marshalled {
        codes: (is_code && reader.offset == bytes.len()).then_some(reader.codes),
        slashes: reader.slashes,
    }
}

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        let taken = self.bytes.get(self.offset..)?.get(..count)?;
        self.offset += count;
        Some(taken)
    }

    fn note_slashes_in_last(&mut self, count: usize) {
        let offsets = self.offset.saturating_sub(count)..self.offset;
        let slashes = offsets.filter(|&offset| self.bytes[offset] == b'/');
        self.slashes.extend(slashes);
    }

    /// The bytes of a number whose value matters.
    fn number<const N: usize>(&mut self) -> Option<[u8; N]> {
        let bytes = self.take(N)?.try_into().ok()?;
        self.note_slashes_in_last(N);
        Some(bytes)
    }

    fn length(&mut self) -> Option<usize> {
        Some(u32::from_le_bytes(self.number()?) as usize)
    }

    fn short_length(&mut self) -> Option<usize> {
        Some(self.number::<1>()?[0].into())
    }

    /// A field of a code object that is never as large as a backslash, or that nothing reads.
    fn field(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.take(4)?.try_into().ok()?))
    }

    fn text(&mut self, length: usize) -> Option<Constant> {
        Some(Constant::Text(self.take(length)?.into()))
    }

    /// An integer in digits of 15 bits.
    fn long(&mut self) -> Option<Constant> {
        let count = i32::from_le_bytes(self.number()?);
        let mut magnitude = 0_i128;
        for position in 0..count.unsigned_abs() {
            let digit = i128::from(u16::from_le_bytes(self.number()?));
            magnitude = magnitude.saturating_add(digit << (15 * position.min(7)));
        }
        let int = i64::try_from(magnitude * i128::from(count.signum()));
        Some(int.map_or(Constant::Other, Constant::Int))
    }

    fn items(&mut self, count: usize, level: usize) -> Option<(Rc<[Constant]>, usize)> {
        let mut items = Vec::new();
        let mut depth = 0;
        for _ in 0..count {
            let (item, own_depth) = self.object(level + 1)?;
            items.push(item);
            depth = depth.max(own_depth + 1);
        }
        (depth <= MAX_DEPTH).then(|| (items.into(), depth))
    }

    fn object(&mut self, level: usize) -> Option<Nested> {
        if level > MAX_DEPTH {
            return None;
        }
        let tag = self.take(1)?[0];
        let is_remembered = match self.layout {
            Layout::Python2 => tag == b't',
            _ => tag & REMEMBERED != 0,
        };
        let place = self.remembered.len();
        if is_remembered {
            self.remembered.push(None);
        }
        let object = self.content(tag & !REMEMBERED, level)?;
        if is_remembered {
            self.remembered[place] = Some(object.clone());
        }
        Some(object)
    }

    fn content(&mut self, tag: u8, level: usize) -> Option<Nested> {
        let count = match tag {
            b'(' | b'>' | b's' | b't' | b'u' | b'a' | b'A' | b'r' | b'R' => self.length()?,
            b')' | b'z' | b'Z' => self.short_length()?,
            _ => 0,
        };
        let flat = match tag {
            b'N' => Constant::None,
            b'.' => Constant::Ellipsis,
            b'F' | b'T' => Constant::Bool(tag == b'T'),
            b'i' => Constant::Int(i32::from_le_bytes(self.number()?).into()),
            b'I' => Constant::Int(i64::from_le_bytes(self.number()?)),
            b'l' => self.long()?,
            b'g' => Constant::Float(f64::from_le_bytes(self.number()?)),
            b'y' => self.take(16).and(Some(Constant::Other))?,
            b's' | b't' | b'u' | b'a' | b'A' | b'z' | b'Z' => self.text(count)?,
            b'c' => self.code(level)?,
            b'r' | b'R' => return self.remembered.get(count)?.clone(),
            b'(' | b')' | b'>' => {
                let (items, depth) = self.items(count, level)?;
                return Some((Constant::Tuple(items), depth));
            }
            b':' => {
                let (bounds, depth) = self.items(3, level)?;
                return Some((Constant::Slice(bounds), depth));
            }
            _ => return None,
        };
        Some((flat, 0))
    }

    fn bytes_field(&mut self, level: usize) -> Option<Rc<[u8]>> {
        match self.object(level + 1)? {
            (Constant::Text(bytes), _) => Some(bytes),
            _ => None,
        }
    }

    fn text_field(&mut self, level: usize) -> Option<String> {
        let bytes = self.bytes_field(level)?;
        (bytes.len() <= 4096).then(|| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn tuple_field(&mut self, level: usize) -> Option<Rc<[Constant]>> {
        match self.object(level + 1)? {
            (Constant::Tuple(items), _) => Some(items),
            _ => None,
        }
    }

    /// The limits keep it cheap that many code objects can refer to one long list of long names.
    fn names_field(&mut self, level: usize) -> Option<Vec<Rc<str>>> {
        let name = |item: &Constant| match item {
            Constant::Text(bytes) if bytes.len() <= 128 => Some(str::from_utf8(bytes).ok()?.into()),
            _ => None,
        };
        let items = self.tuple_field(level).filter(|items| items.len() <= 512)?;
        items.iter().map(name).collect()
    }

    fn header(&mut self) -> Option<Code> {
        let positional_count = self.field()? as usize;
        if matches!(self.layout, Layout::Python3_8 | Layout::Python3_11) {
            let _positional_only = self.field()?;
        }
        let keyword_count = match self.layout {
            Layout::Python2 => 0,
            _ => self.field()? as usize,
        };
        if self.layout != Layout::Python3_11 {
            let _local_count = self.field()?;
        }
        let _stack_size = self.field()?;
        Some(Code {
            positional_count,
            keyword_count,
            flags: self.field()?,
            ..Code::default()
        })
    }

    fn locals(&mut self, code: &mut Code, level: usize) -> Option<()> {
        code.locals = self.names_field(level)?;
        if self.layout == Layout::Python3_11 {
            let kinds = self.bytes_field(level)?;
            code.free_count = kinds.iter().filter(|&kind| kind & FREE != 0).count();
            return (kinds.len() == code.locals.len()).then_some(());
        }
        let free = self.names_field(level)?;
        code.first_cell = code.locals.len();
        code.free_count = free.len();
        code.locals.extend(self.names_field(level)?);
        code.locals.extend(free);
        Some(())
    }

    fn code(&mut self, level: usize) -> Option<Constant> {
        let mut code = self.header()?;
        let start = self.offset;
        code.bytecode = self.bytes_field(level)?;
        // It may be a reference to the same bytes in an earlier code object.
        if self.offset - start > code.bytecode.len() {
            self.note_slashes_in_last(code.bytecode.len());
        }
        code.constants = self.tuple_field(level)?;
        code.names = self.names_field(level)?;
        self.locals(&mut code, level)?;
        code.file = self.text_field(level)?;
        code.name = self.text_field(level)?;
        if self.layout == Layout::Python3_11 {
            let _qualified_name = self.bytes_field(level)?;
        }
        let _first_line = self.field()?;
        code.lines = self.bytes_field(level)?;
        if self.layout == Layout::Python3_11 {
            let _exception_table = self.bytes_field(level)?;
        }
        self.codes.push(code);
        (self.codes.len() <= MAX_CODES).then(|| Constant::Code(self.codes.len() - 1))
    }
}
