//! JSON as Python writes it.

use serde_json::Value;
pub use unmoor_formats::json::SPECIALS;

/// A text may hold `FREE_OBJECTS`, and one more for so many bytes. Each takes twenty times that in
/// memory.
const BYTES_PER_OBJECT: usize = 32;
const FREE_OBJECTS: usize = 200_000;

/// A text without its byte order mark.
pub(crate) fn unmarked(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)
}

/// Parses JSON that may hold `NaN` and `Infinity`, and unwraps Keras's tuples and arrays.
pub fn parse(text: &[u8]) -> serde_json::Result<Value> {
    let text = unmarked(text);
    let objects = text.iter().filter(|&&byte| byte == b'{').count();
    if objects > FREE_OBJECTS + text.len() / BYTES_PER_OBJECT {
        let cause = format!(
            "it has far more objects than a model of its size can have (more than one object for \
            each {BYTES_PER_OBJECT} bytes)"
        );
        return Err(serde_json::Error::io(std::io::Error::other(cause)));
    }
    let mut json =
        serde_json::from_slice(text).or_else(|_| serde_json::from_slice(&quote_specials(text)))?;
    unwrap_containers(&mut json);
    Ok(json)
}

/// The object that a file of any kind holds, if it does. `json.dump(model.to_json(), file)` wraps
/// it in a string.
pub fn parse_object(bytes: &[u8]) -> Option<Value> {
    match unmarked(bytes).trim_ascii_start() {
        [b'{', ..] => parse(bytes).ok(),
        [b'"', b'{', ..] => parse(parse(bytes).ok()?.as_str()?.as_bytes()).ok(),
        _ => None,
    }
}

/// The numbers that JSON lacks are read as strings.
fn quote_specials(text: &[u8]) -> Vec<u8> {
    unmoor_formats::json::replace_specials(text, [r#""NaN""#, r#""Infinity""#, r#""-Infinity""#])
}

/// Puts the content of each tuple, shape and array in the place of its wrapper.
fn unwrap_containers(json: &mut Value) {
    let kind = json.get("class_name").or(json.get("type"));
    let places: &[&str] = match kind.and_then(Value::as_str) {
        Some("__tuple__" | "TensorShape") => &["/items", "/config/value", "/config"],
        Some("__numpy__" | "__tensor__" | "__bytes__") => &["/config/value"],
        Some("ndarray") => &["/value"],
        _ => &[],
    };
    let content = |place: &&str| json.pointer_mut(place).map(Value::take);
    if let Some(content) = places.iter().find_map(content) {
        *json = content;
    }
    match json {
        Value::Array(items) => items.iter_mut().for_each(unwrap_containers),
        Value::Object(entries) => entries.values_mut().for_each(unwrap_containers),
        _ => {}
    }
}

/// A number, which may be one of those that JSON lacks.
pub fn number(json: &Value) -> Option<f64> {
    match json {
        Value::String(text) if SPECIALS.contains(&&**text) => text.parse().ok(),
        _ => json.as_f64(),
    }
}

/// An integer, which may be written as a float.
pub fn integer(json: &Value) -> Option<i64> {
    let float = json.as_f64()?;
    let whole = (float.fract() == 0.0).then_some(float as i64);
    json.as_i64().or(whole)
}

/// The scalars in nested lists, in order.
pub fn leaves(json: &Value) -> Vec<&Value> {
    match json {
        Value::Array(items) => items.iter().flat_map(leaves).collect(),
        scalar => vec![scalar],
    }
}

/// The shape of nested lists, by their first elements.
pub fn shape(json: &Value) -> Vec<usize> {
    std::iter::successors(json.as_array(), |items| items.first()?.as_array())
        .map(Vec::len)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pythons_numbers_are_read_and_strings_are_left_alone() {
        let json =
            parse(br#"[-Infinity, "a \" NaN", {"class_name": "__tuple__", "items": [NaN]}]"#)
                .unwrap();
        assert_eq!(number(&json[0]), Some(f64::NEG_INFINITY));
        assert_eq!(json[1], "a \" NaN");
        assert!(number(&json[2][0]).unwrap().is_nan());
    }
}
