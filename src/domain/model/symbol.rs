//! Text that is stored once, however often it occurs.
//!
//! A PV's name recurs in its claim and its volume's tags, and most other text in thousands of
//! objects. A new listing shares all of it with the one that it is about to replace.

use std::{
    borrow::Borrow,
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
};

use internment::ArcIntern;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An interned string. The text is boxed so that a `Symbol` takes one word. It is ordered and hashed as its text, and
/// the text is freed when its last `Symbol` is dropped.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Symbol(ArcIntern<Box<str>>);

impl Symbol {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Collects symbols into a `Vec` with no spare capacity. A plain `collect` would waste memory in each of many short
/// lists.
pub fn symbols(texts: impl IntoIterator<Item = impl Into<Symbol>>) -> Vec<Symbol> {
    texts.into_iter().map(Into::into).collect::<Box<[_]>>().into()
}

impl Deref for Symbol {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl Borrow<str> for Symbol {
    fn borrow(&self) -> &str {
        self
    }
}

impl Ord for Symbol {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other)
    }
}

impl PartialOrd for Symbol {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Symbol {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.as_str().hash(hasher);
    }
}

/// Lets a `Symbol` be made from, and compared with, each of these string types.
macro_rules! interoperate_with {
    ($($text:ty),*) => {$(
        impl From<$text> for Symbol {
            fn from(text: $text) -> Self {
                Self(ArcIntern::new(text[..].into()))
            }
        }

        impl PartialEq<$text> for Symbol {
            fn eq(&self, text: &$text) -> bool {
                self[..] == text[..]
            }
        }
    )*};
}

interoperate_with!(&str, String, &String);

impl PartialEq<str> for Symbol {
    fn eq(&self, text: &str) -> bool {
        self.as_str() == text
    }
}

impl From<&Symbol> for Symbol {
    fn from(symbol: &Symbol) -> Self {
        symbol.clone()
    }
}

impl From<Symbol> for String {
    fn from(symbol: Symbol) -> Self {
        symbol.as_str().into()
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl Serialize for Symbol {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Symbol {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}
