//! The attributes and methods of tensors, shapes, arrays and lists.

use unmoor_model::Finding;

use super::containers::position;
use super::{Arguments, Machine, Object};
use crate::instruction::Kind;
use crate::{Result, refusal};

fn unknown(owner: Object, name: &str) -> Finding {
    let owner = owner.description();
    refusal(format!(
        "uses .{name} of {owner}, which unmoor does not know"
    ))
}

impl Machine<'_, '_> {
    /// `owner.name`
    pub(super) fn attribute(&mut self, owner: Object, name: &str) -> Result<Object> {
        let items = self.heap.items(owner);
        match (owner, name) {
            (Object::Name(path), _) => {
                let path = format!("{}.{name}", self.heap.read(path));
                self.modules.member(self, &path)
            }
            (Object::Tensor(_), "shape") if self.setting.is_keras_3() => {
                self.shape_with_tensors(owner)
            }
            (Object::Tensor(_), "shape" | "_keras_shape") => self.shape(owner),
            (Object::Tensor(_), "dtype") => self.dtype_name(owner),
            (Object::Tensor(_), "ndim") => Ok(Object::Int(self.rank(owner)?)),
            (Object::Group(Kind::Shape, _), "ndims" | "rank") => {
                Ok(Object::Int(items.len() as i64))
            }
            (Object::Group(Kind::Shape, _), "dims") => Ok(self.heap.list(items)),
            // In TensorFlow 1 a size is an object with a value.
            (Object::Int(_) | Object::None, "value") => Ok(owner),
            (Object::Text(_), "name" | "base_dtype") => Ok(owner),
            // These are the results of top_k.
            (Object::Group(Kind::List, _), "values" | "indices") if items.len() == 2 => {
                Ok(items[usize::from(name == "indices")])
            }
            (Object::Group(Kind::List | Kind::Array, _), "shape" | "ndim") => {
                let tensor = self.array_as_tensor(owner)?;
                self.attribute(tensor, name)
            }
            (Object::Group(Kind::List | Kind::Array, _), "T") => {
                self.call_path("numpy.transpose", &[owner])
            }
            (Object::Tensor(_) | Object::Text(_) | Object::Group(..), _) => {
                let name = self.heap.text(name);
                Ok(self.heap.group(Kind::Method, vec![owner, name]))
            }
            _ => Err(unknown(owner, name)),
        }
    }

    pub(super) fn call_method(
        &mut self,
        owner: Object,
        name: &str,
        mut arguments: Arguments,
    ) -> Result<Object> {
        let module = match (owner, name) {
            (Object::Tensor(_), "sum" | "mean" | "max" | "min" | "reshape") => "keras.ops",
            (Object::Group(Kind::List | Kind::Array, _), "sum" | "mean" | "max" | "min")
            | (Object::Group(Kind::List | Kind::Array, _), "reshape" | "astype") => "numpy",
            _ if arguments.keywords.is_empty() => {
                return self.call_plain_method(owner, name, &arguments.positional);
            }
            _ => return Err(unknown(owner, name)),
        };
        if name == "reshape" && arguments.positional.len() > 1 {
            arguments.positional = vec![self.heap.list(arguments.positional)];
        }
        arguments.positional.insert(0, owner);
        self.modules
            .call(self, &format!("{module}.{name}"), arguments)
    }

    fn call_plain_method(&mut self, owner: Object, name: &str, given: &[Object]) -> Result<Object> {
        let items = self.heap.items(owner);
        match (owner, name, given) {
            (Object::Tensor(_), "get_shape", []) => self.shape(owner),
            // It tells TensorFlow what unmoor works out itself.
            (Object::Tensor(_), "set_shape", [_]) => Ok(Object::None),
            (Object::Text(_), "format", _) => Ok(self.formatted_text()),
            (Object::Text(text), "lower", []) => {
                Ok(self.heap.text(&self.heap.read(text).to_lowercase()))
            }
            (Object::Group(Kind::Shape | Kind::Array, _), "as_list" | "tolist", [])
            | (Object::Group(Kind::List, _), "copy", []) => Ok(self.heap.list(items)),
            (Object::Group(Kind::Shape, _), "num_elements", []) => {
                self.call_path("math.prod", &[owner])
            }
            (Object::Group(Kind::Dict, _), "get", &[key]) => {
                Ok(self.look_up(owner, key)?.unwrap_or(Object::None))
            }
            (Object::Group(Kind::Dict, _), "get", &[key, default]) => {
                Ok(self.look_up(owner, key)?.unwrap_or(default))
            }
            (Object::Group(Kind::List, _), "extend", &[more]) => {
                self.extend(owner, more).and(Ok(Object::None))
            }
            (Object::Group(Kind::List, _), _, _) => self.change_list(owner, name, given),
            _ => Err(unknown(owner, name)),
        }
    }

    fn change_list(&mut self, list: Object, method: &str, given: &[Object]) -> Result<Object> {
        let items = self.heap.items_mut(list, Kind::List)?;
        let length = items.len();
        match (method, given) {
            ("append", &[item]) => items.push(item),
            ("insert", &[index, item]) if index.as_int() >= Some(length as i64) => items.push(item),
            ("insert", &[index, item]) => items.insert(position(index, length)?, item),
            ("reverse", []) => items.reverse(),
            ("pop", []) => return Ok(items.remove(position(Object::Int(-1), length)?)),
            ("pop", &[index]) => return Ok(items.remove(position(index, length)?)),
            _ => return Err(unknown(list, method)),
        }
        Ok(Object::None)
    }
}
