//! `unmoor explain`, which prints a row of the manual's page of findings.

use std::io::Write;

use crate::failure::Failure;
use crate::terminal::{BOLD, Message};

const PAGE: &str = include_str!("../../../docs/findings.md");

/// The code, the kind, the meaning and the cure in each row.
fn rows() -> impl Iterator<Item = [&'static str; 4]> {
    PAGE.lines().filter_map(|line| {
        let cells = Vec::from_iter(line.strip_prefix("| `")?.strip_suffix(" |")?.split(" | "));
        let [code, kind, meaning, cure] = cells.try_into().ok()?;
        Some([code.trim_end_matches('`'), kind, meaning, cure])
    })
}

/// A cell with each link reduced to its words, and the pages that the links lead to.
fn without_links(mut cell: &str) -> (String, Vec<&str>) {
    let mut text = String::new();
    let mut pages = Vec::new();
    while let Some((start, rest)) = cell.split_once("](")
        && let Some((before, words)) = start.rsplit_once('[')
        && let Some((page, after)) = rest.split_once(')')
    {
        text.extend([before, words]);
        pages.push(page);
        cell = after;
    }
    (text + cell, pages)
}

pub fn explain(typed: &str, out: &mut impl Write) -> Result<(), Failure> {
    // It may be pasted as it was printed, as in `error[damaged-file]:`.
    let code = typed.rsplit('[').next().unwrap_or(typed);
    let code = code
        .trim_matches([' ', ']', ':'])
        .to_lowercase()
        .replace('_', "-");
    let Some([code, kind, meaning, cure]) = rows().find(|row| row[0] == code) else {
        let codes = Vec::from_iter(rows().map(|row| row[0])).join(", ");
        let advice = format!("The codes are: {codes}.");
        return Err(Message::error(
            "unknown-name",
            typed,
            "no error or warning has this code",
            &advice,
        )
        .into());
    };
    writeln!(out, "{BOLD}{code}{BOLD:#} ({kind})")?;
    let [(meaning, pages), (cure, more_pages)] = [meaning, cure].map(without_links);
    writeln!(out, "{meaning}.")?;
    writeln!(out, "What to do: {cure}.")?;
    for page in pages.iter().chain(&more_pages) {
        writeln!(out, "More in unmoor's manual: {page}")?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_row_of_the_page_has_four_cells() {
        let listed = super::PAGE.lines().filter(|line| line.starts_with("| `"));
        assert_eq!(super::rows().count(), listed.count());
    }
}
