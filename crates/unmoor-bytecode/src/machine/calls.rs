//! Calls functions, and matches arguments to the parameters of those that are bytecode.

use std::rc::Rc;

use itertools::Itertools;
use unmoor_formats::marshal::Code;

use super::{Machine, Object, malformed};
use crate::instruction::{Kind, Part};
use crate::{Result, refusal};

/// The flags of a function with `*args`, and of one with `**kwargs`.
const TAKES_SEQUENCE: u32 = 4;
const TAKES_MAPPING: u32 = 8;

#[derive(Clone, Default)]
pub struct Arguments {
    pub positional: Vec<Object>,
    pub keywords: Vec<(Rc<str>, Object)>,
}

impl Arguments {
    pub fn of(positional: &[Object]) -> Self {
        Self {
            positional: positional.to_vec(),
            keywords: Vec::new(),
        }
    }

    pub fn with(mut self, keyword: &str, value: Object) -> Self {
        self.keywords.push((keyword.into(), value));
        self
    }
}

impl Machine<'_, '_> {
    pub fn call(&mut self, function: Object, arguments: Arguments) -> Result<Object> {
        let outer = self.depth;
        self.depth = self.heap.descend(outer)?;
        let result = match (function, &self.heap.items(function)[..]) {
            (Object::Name(path), _) => self.modules.call(self, &self.heap.read(path), arguments),
            (Object::Group(Kind::Method, _), &[owner, name]) => {
                self.call_method(owner, &self.heap.string(name)?, arguments)
            }
            (Object::Group(Kind::Function, _), parts) => self.call_code(parts, arguments),
            (Object::Text(name), _) => Err(refusal(format!(
                "calls {:.60}, of which the file holds only the name",
                self.heap.read(name)
            ))),
            (other, _) => Err(other.misused("a function")),
        };
        self.depth = outer;
        result
    }

    /// Calls the function at a dotted path.
    pub fn call_path(&mut self, path: &str, positional: &[Object]) -> Result<Object> {
        self.modules.call(self, path, Arguments::of(positional))
    }

    fn call_code(&mut self, parts: &[Object], arguments: Arguments) -> Result<Object> {
        let Object::Code(position) = parts[Part::Code as usize] else {
            return Err(malformed());
        };
        let code = &self.program.codes[position];
        self.heap.spend(code.locals.len())?;
        let mut locals = self.bind(code, arguments)?;
        self.fill_in_defaults(code, parts, &mut locals)?;
        let cells = self.heap.items(parts[Part::Closure as usize]);
        if cells.len() != code.free_count || locals.len() + cells.len() > code.locals.len() {
            return Err(malformed());
        }
        locals.resize(code.locals.len() - cells.len(), Object::Null);
        locals.extend(cells);
        self.run(position, locals)
    }

    /// The values of the parameters. One that is not given is null.
    fn bind(&mut self, code: &Code, arguments: Arguments) -> Result<Vec<Object>> {
        let parameters = code
            .locals
            .get(..code.positional_count + code.keyword_count);
        let parameters = parameters.ok_or_else(malformed)?;
        let mut values = arguments.positional;
        let surplus = values.split_off(values.len().min(code.positional_count));
        values.resize(parameters.len(), Object::Null);
        let mut unknown = Vec::new();
        for (keyword, value) in arguments.keywords {
            self.heap.spend(parameters.len() / 8)?;
            match parameters.iter().position(|own| *own == keyword) {
                Some(position) => values[position] = value,
                None => unknown.extend([self.heap.text(&keyword), value]),
            }
        }
        let extras = [
            (TAKES_SEQUENCE, Kind::Tuple, surplus),
            (TAKES_MAPPING, Kind::Dict, unknown),
        ];
        for (flag, kind, items) in extras {
            if code.flags & flag != 0 {
                values.push(self.heap.group(kind, items));
            } else if !items.is_empty() {
                return Err(refusal("is given an argument that it does not take"));
            }
        }
        Ok(values)
    }

    fn fill_in_defaults(
        &mut self,
        code: &Code,
        parts: &[Object],
        values: &mut [Object],
    ) -> Result<()> {
        let defaults = self.heap.items(parts[Part::Defaults as usize]);
        let by_keyword = self.heap.items(parts[Part::KeywordDefaults as usize]);
        for (position, value) in values.iter_mut().enumerate() {
            if *value != Object::Null {
                continue;
            }
            let name = &code.locals[position];
            let default = if position < code.positional_count {
                let from_end = code.positional_count - 1 - position;
                defaults.iter().rev().nth(from_end).copied()
            } else {
                let key = self.heap.text(name);
                let mut pairs = by_keyword.iter().copied().tuples();
                pairs.find_map(|(own, default)| (own == key).then_some(default))
            };
            let lacking = || refusal(format!("is not given its argument '{name}'"));
            *value = default.ok_or_else(lacking)?;
        }
        Ok(())
    }
}
