//! Text for people, some of it names that users chose.

/// Escapes the characters that a terminal would treat as commands instead of showing them.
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

/// A number with its noun: `1 volume`, `2 volumes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The innermost error, which libraries wrap in layers that say nothing.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// The host's name in the identity of a janitor, which ends in a number that tells its processes apart.
pub fn host_in(identity: &str) -> &str {
    identity.rsplit_once('_').map_or(identity, |(host, _)| host)
}

const MOST_NAMED: usize = 4;

/// Lists the first few items: `a, b, c, d and 3 more`.
pub fn some_of(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(MOST_NAMED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Layer(&'static str, #[source] Option<Box<dyn std::error::Error>>);

    #[test]
    fn the_root_cause_is_the_innermost_error() {
        let refused = Layer("connection refused", None);
        assert_eq!(root_cause(&refused), "connection refused");
        let connect = Layer("client error", Some(refused.into()));
        assert_eq!(root_cause(&Layer("dispatch failure", Some(connect.into()))), "connection refused");
    }
}
