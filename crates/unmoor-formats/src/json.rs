//! JSON as Python writes it.

/// The numbers that Python writes and JSON lacks.
pub const SPECIALS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// Makes valid JSON of a text that holds [`SPECIALS`]. `spellings` has the replacement for each.
pub fn replace_specials(mut text: &[u8], spellings: [&str; 3]) -> Vec<u8> {
    let mut json = Vec::with_capacity(text.len());
    let mut in_string = false;
    while let Some(&byte) = text.first() {
        let is_next = |word: &&str| text.starts_with(word.as_bytes());
        if !in_string && let Some(position) = SPECIALS.iter().position(is_next) {
            json.extend(spellings[position].as_bytes());
            text = &text[SPECIALS[position].len()..];
            continue;
        }
        // An escaped quote does not end a string.
        let length = if byte == b'\\' { text.len().min(2) } else { 1 };
        in_string ^= byte == b'"';
        json.extend(&text[..length]);
        text = &text[length..];
    }
    json
}

#[cfg(test)]
mod tests {
    #[test]
    fn specials_are_replaced_only_outside_strings() {
        let text = br#"[-Infinity, "\" Infinity \\", NaN, Infinity]"#;
        let replaced = super::replace_specials(text, ["0", "1", "2"]);
        assert_eq!(replaced, br#"[2, "\" Infinity \\", 0, 1]"#);
    }
}
