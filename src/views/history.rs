//! The journal as a person reads it: each write once, with its evidence and its result.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use console::style;
use serde::{Deserialize, Serialize};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use strum::Display;

use crate::{
    domain::{
        model::{Key, Timestamp, VolumeId, tags, to_the_second},
        recovery::Name,
        stored::{
            journal::{JournalEntry, VERSION, WritePhase},
            mark::{Mark, Stage},
        },
        text::{count, host_in, printable},
    },
    views::report::{
        csv::{self, or_empty},
        table::{columns, or_dash},
    },
};

/// The report of `history` that is made from a journal. The journal has one line before each write (the intent) and one
/// after it (the result). The report joins the two.
#[derive(Debug, Default)]
pub struct History {
    about: Option<Name>,
    /// Also show the writes that only record progress or the budget.
    with_bookkeeping: bool,
    pub since: Option<Timestamp>,
    pub records: Vec<JournalLine>,
    /// The intents that have no result yet. The key is the host and the write, and the value is an index of `records`.
    open: BTreeMap<(String, String), usize>,
}

/// One write, with its result.
#[derive(Debug, Serialize)]
pub struct JournalLine {
    at: Timestamp,
    host: String,
    step: String,
    volumes: Vec<VolumeId>,
    summary: String,
    result: WriteResult,
    /// The id of what was created, or the error.
    detail: Option<String>,
    overrides: Vec<String>,
    // These two are kept as JSON text. Parsed, a full journal would take gigabytes of memory.
    write: Box<RawValue>,
    evidence: Box<RawValue>,
    #[serde(skip)]
    shown: ShownEvidence,
}

#[derive(Clone, Copy, Debug, PartialEq, Display, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
enum WriteResult {
    Done,
    Failed,
    /// The call is under way, or the process died during it.
    Unknown,
}

/// The part of the evidence that the table shows.
#[derive(Debug, Default, Deserialize)]
struct ShownEvidence {
    reason: Option<String>,
    message: Option<String>,
    pv: Option<String>,
    claim: Option<Key>,
}

impl History {
    pub fn new(about: Option<Name>, with_bookkeeping: bool) -> Self {
        Self { about, with_bookkeeping, ..Self::default() }
    }

    /// Adds the next line of the journal. The error says why the line was skipped.
    pub fn read(&mut self, line: &[u8]) -> Result<(), &'static str> {
        #[derive(Deserialize)]
        struct Header {
            v: u32,
        }
        match serde_json::from_slice::<JournalEntry>(line) {
            Ok(entry) if entry.v == VERSION => self.add(entry),
            _ if line.trim_ascii().is_empty() => {}
            _ if serde_json::from_slice(line).is_ok_and(|Header { v }| v > VERSION) => {
                return Err("from a newer release");
            }
            _ => return Err("torn or damaged"),
        }
        Ok(())
    }

    fn add(&mut self, entry: JournalEntry) {
        let JournalEntry { at, host, step, volumes, phase, write, evidence, overrides, detail, .. } = entry;
        let key = (host.clone(), write.to_string());
        let result = match phase {
            WritePhase::Intent => WriteResult::Unknown,
            WritePhase::Done => WriteResult::Done,
            WritePhase::Failed => WriteResult::Failed,
        };
        // Removed in every case: a second intent for the same write means that the first will never get a result.
        let open_intent = self.open.remove(&key);
        if phase != WritePhase::Intent
            && let Some(intent) = open_intent
        {
            self.records[intent].result = result;
            self.records[intent].detail = detail;
            return;
        }
        let (summary, is_bookkeeping) = summarise(&step, &write);
        let shown = ShownEvidence::deserialize(&evidence).unwrap_or_default();
        let is_about = |name: &Name| {
            volumes.iter().any(|id| name.is(id.as_str()))
                || shown.pv.as_ref().is_some_and(|pv| name.is_pv(pv))
                || shown.claim.as_ref().is_some_and(|claim| name.is_claim(claim) || name.is_part_of(claim))
        };
        if (is_bookkeeping && !self.with_bookkeeping)
            || Some(at) < self.since
            || !self.about.as_ref().is_none_or(is_about)
        {
            return;
        }
        // Only an intent waits for a result. A result whose intent was rotated away or damaged gets its own row.
        if phase == WritePhase::Intent {
            self.open.insert(key, self.records.len());
        }
        let [write, evidence] = [write, evidence].map(|value| to_raw_value(&value).expect("a value serializes"));
        self.records.push(JournalLine {
            at,
            host,
            step,
            volumes,
            summary,
            result,
            detail,
            overrides,
            write,
            evidence,
            shown,
        });
    }

    pub fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let header = [
            "at",
            "host",
            "step",
            "volumes",
            "pv",
            "claim",
            "summary",
            "result",
            "detail",
            "reason",
            "message",
            "overrides",
        ];
        let cells =
            |JournalLine { at, host, step, volumes, summary, result, detail, overrides, shown, .. }: &JournalLine| {
                [
                    at.to_string(),
                    host.clone(),
                    step.clone(),
                    Vec::from_iter(volumes.iter().map(VolumeId::as_str)).join(" "),
                    or_empty(shown.pv.as_ref()),
                    or_empty(shown.claim.as_ref()),
                    summary.clone(),
                    result.to_string(),
                    or_empty(detail.as_ref()),
                    or_empty(shown.reason.as_ref()),
                    or_empty(shown.message.as_ref()),
                    overrides.join(" "),
                ]
            };
        csv::write(out, header, self.records.iter().map(cells))
    }

    /// If the history is about one name, the table also prints the evidence, each time that it changes.
    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let header = ["TIME", "HOST", "VOLUME", "CLAIM", "ACTION", "RESULT", "REASON"];
        let lines = columns(header, self.records.iter().map(JournalLine::cells));
        writeln!(out, "{}", style(&lines[0]).dim())?;
        let mut previous_why = None;
        let mut previous_overrides: &[String] = &[];
        for (line, record) in lines[1..].iter().zip(&self.records) {
            writeln!(out, "{}", if record.result == WriteResult::Done { style(line) } else { style(line).red() })?;
            let why = record.shown.message.as_deref();
            let is_wanted = self.about.is_some() || record.shown.reason.is_none();
            let mut remark = |text: &str| writeln!(out, "    {}", printable(text));
            if is_wanted
                && why != previous_why
                && let Some(why) = why
            {
                remark(why)?;
            }
            if !record.overrides.is_empty() && record.overrides != previous_overrides {
                remark(&format!("run with {}", record.overrides.join(" ")))?;
            }
            if record.result == WriteResult::Failed
                && let Some(error) = &record.detail
            {
                remark(error)?;
            }
            if record.result == WriteResult::Unknown {
                remark("no result was recorded, so it may have taken effect")?;
            }
            previous_why = why;
            previous_overrides = &record.overrides;
        }
        Ok(())
    }
}

impl JournalLine {
    fn cells(&self) -> [String; 7] {
        let volume = match &self.volumes[..] {
            [] => None,
            // A restore names the original, and then its copy.
            [id, rest @ ..] if rest.is_empty() || self.step == "restore" => Some(id.to_string()),
            many => Some(count(many.len(), "volume")),
        };
        let created = if self.result == WriteResult::Done { self.detail.as_ref() } else { None };
        [
            to_the_second(self.at),
            host_in(&self.host).to_owned(),
            or_dash(volume),
            or_dash(self.shown.claim.as_ref()),
            created.map_or(self.summary.clone(), |id| format!("{} {id}", self.summary)),
            self.result.to_string(),
            or_dash(self.shown.reason.as_ref()),
        ]
    }
}

/// Describes a write in a few words. The flag is true if the write only records progress or the budget.
fn summarise(step: &str, write: &Value) -> (String, bool) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let object = || {
        let key = Key::deserialize(&write["object"]).unwrap_or_default();
        format!("{} {key}", text(&write["object"]["kind"]).replace("PersistentVolume", "PV"))
    };
    let of_mark = |mark: &Value| match mark.as_str().and_then(Mark::parse).map(|mark| mark.stage()) {
        None => ("unmark".to_owned(), false),
        Some(None) if write["key"] == tags::DISCARD => ("mark to discard".to_owned(), false),
        Some(None) => ("mark as an orphan".to_owned(), false),
        Some(Some(Stage::Failed)) => ("give up, and back off".to_owned(), false),
        Some(Some(_)) => ("note progress".to_owned(), true),
    };
    let summary = match text(&write["call"]).as_str() {
        "Annotate" => return of_mark(&write["mark"]),
        "CreateTags" | "DeleteTags" if write["key"] == tags::MARK || write["key"] == tags::DISCARD => {
            return of_mark(&write["value"]);
        }
        "UpdateState" if ["entered", "noted", "restored"].iter().any(|key| !write["change"][key].is_null()) => {
            return ("update the savings and the history".into(), true);
        }
        "UpdateState" if !write["change"]["charged"].is_null() => return ("charge the budget".into(), true),
        "UpdateState" if step == "update-state" => return ("update the shared state".into(), true),
        "CheckJournal" => return ("find the journal writable again".into(), true),
        "MarkRecord" if write["mark"].is_null() => format!("unmark {}", object()),
        "MarkRecord" => format!("mark {} as stale", object()),
        "Probe" => return ("test the watch of PVs".into(), true),
        "SetDeleter" if step.starts_with("take-over") => "take the PV over".into(),
        "SetDeleter" => "hand the PV back".into(),
        "DeletedByKubernetes" => "see Kubernetes delete the volume".into(),
        "UpdateState" => step.to_owned(),
        "CreateSnapshot" => "snapshot".into(),
        "DetachVolume" if write["force"] == true => format!("force off {}", text(&write["instance"])),
        "DetachVolume" => format!("detach from {}", text(&write["instance"])),
        "DeleteVolume" => "delete the volume".into(),
        "Delete" => format!("delete {}", object()),
        "ReplaceFinalizers" => format!("remove finalizers of {}", object()),
        "CreateTags" => format!("tag with {}", text(&write["key"])),
        "DeleteTags" => format!("remove the tag {}", text(&write["key"])),
        "DeleteSnapshot" => format!("expire {}", text(&write["snapshot"])),
        "CreateVolume" => "restore to a new volume".into(),
        "AttachVolume" => format!("attach to {} for a drill", text(&write["instance"])),
        "CreateClaim" => "create the claim of a drill".into(),
        "CreatePv" => format!("create PV {}", text(&write["name"])),
        other => other.to_owned(),
    };
    (summary, false)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::model::{Class, CloudChange};

    const VOLUME: &str = "vol-00000001";

    fn entry(phase: &str, volume: &str, write: impl Serialize) -> Value {
        let claim = json!({"namespace": "shop", "name": volume.replace("vol", "data")});
        let evidence = json!({"reason": "released", "message": "it was released", "pv": "pvc-1", "claim": claim});
        json!({
            "v": 1, "at": "2030-01-02T03:04:05.678Z", "host": "master-1_0badf00d", "step": "detach", "phase": phase,
            "volumes": [volume], "write": write, "evidence": (phase == "intent").then_some(evidence),
        })
    }

    fn detach(phase: &str, volume: &str) -> Value {
        let instance = "i-00000001".parse().unwrap();
        entry(phase, volume, CloudChange::DetachVolume { volume: volume.parse().unwrap(), instance, force: false })
    }

    fn history(about: Option<&str>, with_bookkeeping: bool, entries: &[Value]) -> History {
        let mut history = History::new(about.map(|name| name.parse().unwrap()), with_bookkeeping);
        entries.iter().for_each(|entry| history.read(entry.to_string().as_bytes()).unwrap());
        history
    }

    fn results(history: &History) -> Vec<WriteResult> {
        history.records.iter().map(|record| record.result).collect()
    }

    #[test]
    fn interleaved_results_find_their_own_intents() {
        let other = "vol-00000002";
        let entries =
            [detach("intent", VOLUME), detach("intent", other), detach("failed", other), detach("done", VOLUME)];
        assert_eq!(results(&history(None, false, &entries)), [WriteResult::Done, WriteResult::Failed]);
        for name in [other, "shop/data-00000002"] {
            assert_eq!(results(&history(Some(name), false, &entries)), [WriteResult::Failed]);
        }
    }

    #[test]
    fn an_intent_with_no_result_is_unknown_and_a_result_alone_still_shows() {
        let entries =
            [detach("done", VOLUME), detach("intent", VOLUME), detach("intent", VOLUME), detach("done", VOLUME)];
        assert_eq!(
            results(&history(None, false, &entries)),
            [WriteResult::Done, WriteResult::Unknown, WriteResult::Done]
        );
    }

    #[test]
    fn a_line_cut_anywhere_loses_only_itself() {
        let mut history = History::default();
        // With a character of two bytes, one of the cuts leaves invalid UTF-8.
        let line = detach("intent", VOLUME).to_string().replace("was", "wäs");
        (1..line.len()).for_each(|cut| assert_eq!(history.read(&line.as_bytes()[..cut]), Err("torn or damaged")));
        assert_eq!(history.read(br#"{"v": 2, "novel": true}"#), Err("from a newer release"));
        assert_eq!((history.read(b"\r"), history.read(format!("{line}\r").as_bytes())), (Ok(()), Ok(())));
        assert_eq!(history.records.len(), 1);
    }

    #[test]
    fn progress_notes_and_budget_charges_show_only_when_asked_for() {
        let now = Timestamp::UNIX_EPOCH;
        let mark = Mark::new(Class::Released, "binding".into(), now, None, Vec::new());
        let marks = [mark.clone(), mark.reaching(Stage::Detaching, now, None), mark.reaching(Stage::Failed, now, None)];
        let mut writes: Vec<Value> =
            marks.iter().map(|mark| json!({"call": "Annotate", "mark": mark.text()})).collect();
        writes.push(json!({"call": "UpdateState", "change": {"charged": VOLUME}}));
        writes.push(json!({"call": "DeleteTags", "key": tags::MARK}));
        let entries: Vec<Value> = writes.iter().map(|write| entry("intent", VOLUME, write)).collect();
        let shown: Vec<String> = history(None, false, &entries).records.into_iter().map(|r| r.summary).collect();
        assert_eq!(shown, ["mark as an orphan", "give up, and back off", "unmark"]);
        assert_eq!(history(None, true, &entries).records.len(), writes.len());
    }

    #[test]
    fn the_table_gives_evidence_once_and_errors_as_harmless_text() {
        let mut entries =
            [detach("intent", VOLUME), detach("failed", VOLUME), detach("intent", VOLUME), detach("done", VOLUME)];
        entries[0]["overrides"] = json!(["--no-snapshot"]);
        entries[1]["detail"] = json!("refused\u{1b}[2J");
        let mut text = Vec::new();
        history(Some(VOLUME), false, &entries).write_table(&mut text).unwrap();
        let expected = r"TIME                  HOST      VOLUME        CLAIM               ACTION                  RESULT  REASON
2030-01-02T03:04:05Z  master-1  vol-00000001  shop/data-00000001  detach from i-00000001  failed  released
    it was released
    run with --no-snapshot
    refused\u{1b}[2J
2030-01-02T03:04:05Z  master-1  vol-00000001  shop/data-00000001  detach from i-00000001  done    released
";
        assert_eq!(console::strip_ansi_codes(&String::from_utf8(text).unwrap()), expected);
    }
}
