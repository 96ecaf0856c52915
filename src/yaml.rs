//! The only user of serde_yaml, which is unmaintained, so that replacing it touches one file.

use serde::de::DeserializeOwned;

/// One document. A repeated key is an error, and errors name the key and the line.
pub fn parse<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    // Only `Value` notices a repeated key in a free-form map.
    match serde_yaml::from_str(text).map_err(|error| error.to_string())? {
        serde_yaml::Value::Null => Ok(T::default()),
        _ => serde_yaml::from_str(text).map_err(|error| error.to_string()),
    }
}
