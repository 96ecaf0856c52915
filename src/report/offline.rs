//! What a report says of itself when it was made from files.

use serde::Serialize;

use super::advice::Advice;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Offline {
    pub files: Vec<String>,
    /// The kinds that the files hold none of.
    pub unseen_kinds: Vec<String>,
    /// The commands that collect every kind, in the order in which to run them.
    pub collect_with: Vec<&'static str>,
}

impl Offline {
    pub fn advice(&self) -> Vec<Advice> {
        let texts = ["To collect everything, first the volumes:", "Then the instances:", "Then the cluster:"];
        let steps = texts.into_iter().zip(&self.collect_with);
        steps.map(|(text, command)| Advice { text: text.into(), command: (*command).into() }).collect()
    }
}
