//! Findings name options by their flags. A caller in Python knows them by their keywords.

use crate::{DECLARATIONS, Finding, Kind, OptionDeclaration};

/// The finding, with each option under its keyword.
pub fn in_keywords(mut finding: Finding) -> Finding {
    if let Some(option) = declared(&finding.place) {
        finding.place = option.keyword.to_owned();
    }
    finding.cause = respell(&finding.cause);
    finding.advice = respell(&finding.advice);
    finding
}

fn declared(flag: &str) -> Option<&'static OptionDeclaration> {
    DECLARATIONS.iter().find(|option| option.flag == flag)
}

/// Parts a word from the punctuation after it.
fn split_punctuation(word: &str) -> (&str, &str) {
    word.split_at(word.trim_end_matches(['.', ',', ';', ':', ')']).len())
}

fn respell(text: &str) -> String {
    let mut respelt = Vec::new();
    let mut words = text.split(' ').peekable();
    let mut in_command = false;
    while let Some(word) = words.next() {
        in_command ^= word.matches('`').count() % 2 == 1;
        let (opening, rest) = word.split_at(usize::from(word.starts_with('(')));
        let (flag, closing) = split_punctuation(rest);
        let option = match declared(flag) {
            Some(option) if !in_command => option,
            _ => {
                respelt.push(word.to_owned());
                continue;
            }
        };
        let keyword = option.keyword;
        let value = words.peek().and_then(|next| as_argument(option, next));
        respelt.push(match value {
            Some(value) if closing.is_empty() => {
                words.next();
                format!("{opening}{keyword}={value}")
            }
            _ => format!("{opening}`{keyword}`{closing}"),
        });
    }
    respelt.join(" ")
}

/// The word after a flag as Python writes it, if it is a value and not more of the sentence.
fn as_argument(option: &OptionDeclaration, word: &str) -> Option<String> {
    let (value, closing) = split_punctuation(word);
    let is_bare_text = match option.kind {
        Kind::Switch => return None,
        Kind::Number => return value.parse::<u64>().is_ok().then(|| word.to_owned()),
        Kind::Choice(choices) => choices.contains(&value),
        _ if value.starts_with('\'') => return Some(word.to_owned()),
        _ => value.contains([':', '/', '.', '[', '=']),
    };
    is_bare_text.then(|| format!("'{value}'{closing}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn flags_become_keywords_and_other_text_stays() {
        let cases = [
            ("Pass --tag with one of: a.", "Pass `tags` with one of: a."),
            ("Pass --opset 18, or --opset.", "Pass opset=18, or `opset`."),
            ("as in --inputs 'x[-1,2]'.", "as in inputs='x[-1,2]'."),
            ("as in --inputs x:0, or", "as in inputs='x:0', or"),
            ("It (--to saved-model) may", "It (to='saved-model') may"),
            (
                "Run `unmoor inspect --check m`",
                "Run `unmoor inspect --check m`",
            ),
            ("No a--tag or --tags", "No a--tag or --tags"),
        ];
        for (flags, keywords) in cases {
            assert_eq!(super::respell(flags), keywords);
        }
    }
}
