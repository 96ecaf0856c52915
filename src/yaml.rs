//! The only user of serde_yaml, which is unmaintained, so that replacing it touches one file.

use serde::de::{DeserializeOwned, Deserializer};

/// The limit is serde_yaml's, and serde_json's too.
pub const TOO_DEEP: &str = "it is nested past the limit of 128 levels";
/// Far past that limit, so that stray brackets in strings do not count as nesting.
const MOST_OPEN_BRACKETS: usize = 1024;

/// One document. A repeated key is an error, and errors name the key and the line.
pub fn parse<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    refuse_deep_brackets(text)?;
    // Only `Value` notices a repeated key in a free-form map.
    match serde_yaml::from_str(text).map_err(|error| error.to_string())? {
        serde_yaml::Value::Null => Ok(T::default()),
        _ => serde_yaml::from_str(text).map_err(|error| error.to_string()),
    }
}

/// Each document of a stream. After one that fails, the caller must stop.
pub fn documents(text: &str) -> Result<impl Iterator<Item = impl Deserializer<'_>>, String> {
    refuse_deep_brackets(text)?;
    Ok(serde_yaml::Deserializer::from_str(text))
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
