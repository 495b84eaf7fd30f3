use unmoor_model::{Code, Finding};

use crate::{Error, to_error};

/// The ways to write a size that stays open.
const OPEN_SIZES: [&str; 3] = ["-1", "?", "none"];

/// A tensor to feed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Input {
    /// Its name, with or without `:0`.
    pub name: String,
    /// Its shape, with `None` for a size that stays open. Without one, the model's own is used.
    pub shape: Option<Vec<Option<u64>>>,
}

impl Input {
    /// An input with the model's own shape.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            shape: None,
        }
    }

    /// Reads a list as `--inputs` takes it. An open size is `-1`, `?` or `None`.
    ///
    /// ```
    /// # use unmoor_options as unmoor;
    /// let inputs = unmoor::Input::parse_list("image:0[-1, 28, 28], mask")?;
    /// assert_eq!(inputs[0].shape, Some(vec![None, Some(28), Some(28)]));
    /// assert_eq!(inputs[1], unmoor::Input::new("mask"));
    /// # Ok::<(), unmoor::Error>(())
    /// ```
    pub fn parse_list(list: &str) -> Result<Vec<Self>, Error> {
        let mut in_brackets = false;
        let is_separator = |character| {
            match character {
                '[' => in_brackets = true,
                ']' => in_brackets = false,
                _ => {}
            }
            character == ',' && !in_brackets
        };
        list.split(is_separator)
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(|item| Self::parse(item).ok_or_else(|| malformed(item)))
            .collect()
    }

    fn parse(item: &str) -> Option<Self> {
        let Some((name, rest)) = item.split_once('[') else {
            return (!item.contains(']')).then(|| Self::new(item));
        };
        if name.is_empty() {
            return None;
        }
        let mut shape = Vec::new();
        for size in rest.strip_suffix(']')?.trim().split_terminator(',') {
            let size = size.trim().to_lowercase();
            if OPEN_SIZES.contains(&&*size) {
                shape.push(None);
            } else {
                shape.push(Some(size.parse().ok()?));
            }
        }
        Some(Self {
            name: name.trim_end().into(),
            shape: Some(shape),
        })
    }

    /// The text that [`parse_list`](Self::parse_list) reads as this input.
    pub(crate) fn spell(&self) -> String {
        let Some(shape) = &self.shape else {
            return self.name.clone();
        };
        let spell = |size: &Option<u64>| size.map_or("-1".to_owned(), |size| size.to_string());
        let sizes: Vec<_> = shape.iter().map(spell).collect();
        format!("{}[{}]", self.name, sizes.join(","))
    }
}

fn malformed(item: &str) -> Error {
    let cause = format!("'{item}' is not a name with an optional shape");
    let advice = "Write it as NAME or NAME[1,28,28,1], with -1 for a size that stays open.";
    to_error(vec![
        Finding::new(Code::InvalidOption, cause, advice).at("--inputs"),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_are_read_as_people_type_them() {
        let inputs = Input::parse_list(" a [None, ?,3,] , b[], c:1,").unwrap();
        let spelt: Vec<_> = inputs.iter().map(Input::spell).collect();
        assert_eq!(spelt, ["a[-1,-1,3]", "b[]", "c:1"]);
        for bad in ["a[1", "a[x]", "[1]", "a[-2]", "a]", "a[1]b"] {
            let error = Input::parse_list(bad).unwrap_err();
            assert_eq!(error.findings()[0].code, "invalid-option", "{bad}");
        }
    }
}
