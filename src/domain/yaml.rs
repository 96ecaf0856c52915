//! The only user of serde_yaml, which is unmaintained, so that replacing it touches one file.

use serde::de::{DeserializeOwned, Deserializer};

/// The error for nesting that is too deep. serde_yaml and serde_json both have this limit.
pub const TOO_DEEP: &str = "it is nested past the limit of 128 levels";
/// This is far above the limit of 128 levels, so that stray brackets in strings are not mistaken for nesting.
const MOST_OPEN_BRACKETS: usize = 1024;

/// Parses one document. A repeated key is an error, and errors name the key and the line.
pub fn parse<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    refuse_deep_brackets(text)?;
    // Only `Value` notices a repeated key in a free-form map.
    match serde_yaml::from_str(text).map_err(|error| explain(text, &error))? {
        serde_yaml::Value::Null => Ok(T::default()),
        _ => serde_yaml::from_str(text).map_err(|error| explain(text, &error)),
    }
}

/// Gives each document of a stream. The caller must stop after the first document that fails.
pub fn documents(text: &str) -> Result<impl Iterator<Item = impl Deserializer<'_, Error = serde_yaml::Error>>, String> {
    refuse_deep_brackets(text)?;
    Ok(serde_yaml::Deserializer::from_str(text))
}

/// The text of a parse error. If the cause is a common mistake from pasting, which the parser's message does not
/// reveal, the text names that mistake.
pub fn explain(text: &str, error: &serde_yaml::Error) -> String {
    if error.to_string().contains("recursion limit") {
        return TOO_DEEP.into();
    }
    // Look at the line before the error too, because the parser may notice a mistake one line late.
    let last = error.location().map_or(0, |location| location.line());
    let cause = (1..=last).zip(text.lines()).skip(last.saturating_sub(2)).find_map(|(number, line)| {
        let flaw = match line.trim_start_matches(' ') {
            line if line.starts_with("```") => "is a Markdown fence; remove it",
            line if line.starts_with("//") => "is a comment, which only # can begin, and only in YAML",
            line if line.starts_with('\t') => "is indented with a tab; use spaces",
            line if line.contains('\u{a0}') => "has a non-breaking space; use a plain one",
            _ => return None,
        };
        Some(format!("line {number} {flaw} ({error})"))
    });
    cause.unwrap_or_else(|| error.to_string())
}

/// serde_yaml applies its limit only after a scan that takes quadratic time in the depth of brackets.
fn refuse_deep_brackets(text: &str) -> Result<(), String> {
    let mut open = 0_usize;
    for line in text.lines() {
        // No bracket can be open where an entry of a block list begins.
        if line.trim_start().starts_with("- ") {
            open = 0;
        }
        for byte in line.bytes() {
            match byte {
                b'[' | b'{' if open == MOST_OPEN_BRACKETS => return Err(TOO_DEEP.into()),
                b'[' | b'{' => open += 1,
                b']' | b'}' => open = open.saturating_sub(1),
                _ => {}
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn error_names_what_pasting_brought_in() {
        for (text, cause) in [
            ("```yaml\na: 1\n```\n", "line 1 is a Markdown fence"),
            ("// ours\na: 1\n", "line 1 is a comment"),
            ("a:\n\tb: 1\n", "line 2 is indented with a tab"),
            ("a:\u{a0}1\nb: 2\n", "line 1 has a non-breaking space"),
            (&"[".repeat(100_000), "it is nested past"),
        ] {
            let error = super::parse::<serde_json::Value>(text).unwrap_err();
            assert!(error.starts_with(cause), "{error}");
        }
    }

    #[test]
    fn too_many_open_brackets_are_refused_before_parsing() {
        for (case, text, is_refused) in [
            ("the most that may be open", "[".repeat(1024), false),
            ("one more", "[".repeat(1025), true),
            ("braces on many lines", "{\n".repeat(1025), true),
            ("brackets that are closed again", "[{}]".repeat(2000), false),
            ("a stray bracket in each entry of a list", "  - '['\n".repeat(2000), false),
        ] {
            assert_eq!(super::documents(&text).err().as_deref(), is_refused.then_some(super::TOO_DEEP), "{case}");
        }
    }
}
