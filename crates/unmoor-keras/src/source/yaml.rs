//! The YAML of Keras 2's `model.to_yaml()`, as the JSON that `to_json()` would give. Its tags name
//! Python classes, and are not followed.

use std::collections::HashMap;

use itertools::Itertools;
use saphyr_parser::{Event, Parser, ScalarStyle};
use serde_json::Value;

use crate::config::json::unmarked;

/// As for JSON.
const MAX_DEPTH: usize = 128;
/// With its aliases written out, a text may come to so many bytes for each of its own.
const MAX_GROWTH: usize = 8;

/// Whether a text has the keys of an architecture among its first lines.
pub fn starts_as_architecture(bytes: &[u8]) -> bool {
    let start = &bytes[..bytes.len().min(256)];
    let has = |key: &[u8]| {
        let mut lines = unmarked(start).split(|&byte| byte == b'\n');
        lines.any(|line| line.starts_with(key))
    };
    has(b"class_name:") && has(b"config:")
}

/// What a scalar without quotes means.
fn plain(text: &str) -> Value {
    match text {
        "" | "~" => Value::Null,
        ".inf" => "Infinity".into(),
        "-.inf" => "-Infinity".into(),
        ".nan" => "NaN".into(),
        _ if text.starts_with(['[', '{', '"']) => text.into(),
        _ => serde_json::from_str(text).unwrap_or_else(|_| text.into()),
    }
}

fn mapping(items: Vec<Value>) -> Value {
    let entry = |(key, value)| match key {
        Value::String(key) => (key, value),
        other => (other.to_string(), value),
    };
    let mut mapping: Value = items.into_iter().tuples().map(entry).collect();
    // TensorFlow wraps a list in a class of its own.
    match mapping.get_mut("listitems") {
        Some(items) => items.take(),
        None => mapping,
    }
}

/// A value, with about how many bytes it stands for and how deep it nests.
#[derive(Clone, Default)]
struct Measured<T> {
    content: T,
    size: usize,
    depth: usize,
}

#[derive(Default)]
struct Reader {
    /// The lists and mappings that have begun, each with its anchor.
    open: Vec<(usize, Measured<Vec<Value>>)>,
    anchored: HashMap<usize, Measured<Value>>,
    /// The bytes that anchors and aliases have copied.
    copied: usize,
}

impl Reader {
    fn close(&mut self, make: fn(Vec<Value>) -> Value) -> Option<(usize, Measured<Value>)> {
        let (anchor, items) = self.open.pop()?;
        let whole = Measured {
            content: make(items.content),
            size: items.size + 1,
            depth: items.depth + 1,
        };
        Some((anchor, whole))
    }

    /// The value that an event completes, with its anchor or 0.
    fn completed(&mut self, event: Event) -> Option<(usize, Measured<Value>)> {
        match event {
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                self.open.push((anchor, Measured::default()));
                None
            }
            Event::SequenceEnd => self.close(Value::Array),
            Event::MappingEnd => self.close(mapping),
            Event::Scalar(text, style, anchor, _) => {
                let content = match style {
                    ScalarStyle::Plain => plain(&text),
                    _ => text.as_ref().into(),
                };
                let size = text.len() + 1;
                Some((
                    anchor,
                    Measured {
                        content,
                        size,
                        depth: 0,
                    },
                ))
            }
            Event::Alias(anchor) => {
                let copy = self.anchored.get(&anchor).cloned().unwrap_or_default();
                self.copied += copy.size;
                Some((0, copy))
            }
            _ => None,
        }
    }
}

/// Reads the first document of a text. An error names its line.
pub fn parse(bytes: &[u8]) -> Result<Value, String> {
    let text = std::str::from_utf8(unmarked(bytes)).map_err(|cause| cause.to_string())?;
    let mut reader = Reader::default();
    for event in Parser::new_from_str(text) {
        let (event, _) = event.map_err(|cause| cause.to_string())?;
        let Some((anchor, value)) = reader.completed(event) else {
            continue;
        };
        if anchor != 0 {
            reader.copied += value.size;
            reader.anchored.insert(anchor, value.clone());
        }
        if value.depth > MAX_DEPTH {
            return Err(format!("it nests over {MAX_DEPTH} deep"));
        }
        if reader.copied > MAX_GROWTH * text.len() {
            return Err(format!(
                "its aliases make it over {MAX_GROWTH} times as long"
            ));
        }
        let Some((_, outer)) = reader.open.last_mut() else {
            return Ok(value.content);
        };
        outer.content.push(value.content);
        outer.size += value.size;
        outer.depth = outer.depth.max(value.depth);
    }
    Err("it is empty".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pythons_tags_and_aliases_become_plain_json() {
        let text = "size: &a !!python/tuple [null, 3]\nsame: *a\nrate: 1.0e-05\nmost: .inf\n\
            name: '1'\nversion: 2.2.4\naxis: !!python/object/new:ListWrapper\n  listitems: [3]\n";
        let expected = json!({
            "size": [null, 3],
            "same": [null, 3],
            "rate": 1e-5,
            "most": "Infinity",
            "name": "1",
            "version": "2.2.4",
            "axis": [3],
        });
        assert_eq!(parse(text.as_bytes()), Ok(expected));
    }

    #[test]
    fn aliases_cannot_multiply_a_text() {
        let mut text = "a0: &a0 [1, 1]\n".to_owned();
        for level in 1..60 {
            text += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
        }
        assert!(
            parse(text.as_bytes())
                .unwrap_err()
                .contains("times as long")
        );
    }

    #[test]
    fn an_error_names_its_line() {
        assert!(parse(b"a: 1\nb: 2\nc: ]\n").unwrap_err().contains("line 3"));
    }
}
