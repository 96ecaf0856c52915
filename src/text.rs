//! Text that comes from users: files that they bring, and names that they chose.

use std::{fs::File, io::Read, path::Path};

/// Reads a file of at most `limit_mib`, in UTF-8 or as its byte-order mark says.
pub fn read_file(path: &Path, limit_mib: u64) -> Result<String, String> {
    let (limit, too_large) = (limit_mib << 20, || format!("it is over the limit of {limit_mib} MiB"));
    let file = File::open(path).map_err(|error| error.to_string())?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > limit) {
        return Err(too_large());
    }
    // A pipe has no length to check beforehand.
    let mut bytes = Vec::new();
    if file.take(limit + 1).read_to_end(&mut bytes).map_err(|error| error.to_string())? as u64 > limit {
        return Err(too_large());
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, _, true) => Err("it is not UTF-8 text; save it as UTF-8".into()),
    }
}

/// Spells out the characters that a terminal would obey rather than show.
pub fn printable(text: &str) -> String {
    let reorders = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || reorders(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// `1 volume`, `2 volumes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The innermost error, which libraries wrap in layers that say nothing.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
