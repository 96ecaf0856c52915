//! Reads the documents in one file, up to a size limit, or says why the file holds none.

use std::{
    fs::File,
    io::{self, BufReader, ErrorKind, Read},
    path::Path,
};

use encoding_rs_io::DecodeReaderBytes;
use serde::de::DeserializeSeed;

use super::document::{Document, Syntax, TRUNCATED};
use crate::domain::{inventory::Saved, yaml};

const JSON_LIMIT_GIB: u64 = 4;
/// The limit for YAML is lower, because the YAML parser holds a whole document in memory.
const YAML_LIMIT_GIB: u64 = 1;
/// How much of a file is read to recognise its format.
const HEAD_BYTES: u64 = 4096;

pub fn read(path: &Path, contents: &mut Saved) -> Result<(), String> {
    let path = if path == "-" { Path::new("/dev/stdin") } else { path };
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    let mut text = DecodeReaderBytes::new(file);
    let mut head = Vec::new();
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(unreadable)?;

    let syntax = syntax_of(&head);
    let (limit_gib, advice) = match syntax {
        Ok(Syntax::Yaml) => (YAML_LIMIT_GIB, "for YAML; save it as JSON"),
        _ => (JSON_LIMIT_GIB, "for one file; save each kind in a file of its own"),
    };
    let too_large = || format!("it is over the limit of {limit_gib} GiB {advice}");
    if size > limit_gib << 30 {
        return Err(too_large());
    }
    // A pipe has no size to check beforehand.
    let mut text = head.chain(text).take((limit_gib << 30) + 1);
    match syntax? {
        Syntax::Json => {
            let result = read_json(&mut text, contents);
            if text.limit() == 0 { Err(too_large()) } else { result }
        }
        Syntax::Yaml => {
            let whole = io::read_to_string(&mut text).map_err(unreadable)?;
            if text.limit() == 0 { Err(too_large()) } else { read_yaml(&whole, contents) }
        }
    }
}

fn unreadable(error: io::Error) -> String {
    match error.kind() {
        ErrorKind::InvalidData => "it is not UTF-8 text; save it as UTF-8".into(),
        ErrorKind::IsADirectory => "it is a folder; name the files in it".into(),
        _ => error.to_string(),
    }
}

/// Tells JSON from YAML by the first bytes. Also recognises the files that people save by mistake, because a parser's
/// error would not help them.
fn syntax_of(head: &[u8]) -> Result<Syntax, &'static str> {
    let text = head.trim_ascii_start();
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix.as_bytes()));
    if text.is_empty() {
        Err("it is empty; the command that made it probably failed")
    } else if text.starts_with(b"\x1f\x8b") || starts(&["PK\x03\x04"]) {
        Err("it is compressed; unpack it first")
    } else if text.contains(&0) {
        Err("it is binary, or UTF-16 with no byte-order mark; save it as UTF-8")
    } else if text.contains(&0x1b) {
        Err("it holds a terminal's colour codes; redirect the command's output straight to the file")
    } else if starts(&["NAME ", "NAMESPACE ", "Name: "]) {
        Err("it is kubectl's table or describe output; use kubectl get with -o json")
    } else if starts(&["-----", "VOLUMES\t", "RESERVATIONS\t"]) {
        Err("it is the AWS CLI's table or text output; add --output json")
    } else if starts(&["Error", "error:", "Warning:", "An error", "aws: ", "Unable to", "No resources", "The conn"]) {
        Err("it begins with a command's error or warning; read that, and save the output again without 2>&1")
    } else {
        Ok(if starts(&["{", "["]) { Syntax::Json } else { Syntax::Yaml })
    }
}

/// Reads one JSON document, or several in a row as `>>` leaves them.
fn read_json(text: impl Read, contents: &mut Saved) -> Result<(), String> {
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(text));
    loop {
        Document { contents, syntax: Syntax::Json }.deserialize(&mut json).map_err(|error| {
            match error.to_string() {
                _ if error.is_eof() => TRUNCATED.to_owned(),
                why if error.is_io() => why,
                why if why.starts_with("recursion limit") => yaml::TOO_DEEP.to_owned(),
                why if why.starts_with("invalid unicode") => unreadable(ErrorKind::InvalidData.into()),
                why => format!("it is not a listing in JSON: {why}"),
            }
        })??;
        if json.end().is_ok() {
            return Ok(());
        }
    }
}

fn read_yaml(text: &str, contents: &mut Saved) -> Result<(), String> {
    for document in yaml::documents(text)? {
        Document { contents, syntax: Syntax::Yaml }
            .deserialize(document)
            .map_err(|error| format!("it is truncated or malformed: {}", yaml::explain(text, &error)))??;
    }
    Ok(())
}
