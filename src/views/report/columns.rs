//! The columns in which volumes are shown. Each is declared once, and each layout lists those that it has.

use serde::Serialize;

use super::groups::{GroupBy, kind_of};
use crate::domain::{
    model::{Moment, Timestamp, roughly},
    row::Row,
};

pub struct Column {
    /// The column's name in a CSV header.
    pub name: &'static str,
    /// The column's heading in the HTML report. A terminal shows it in capitals.
    pub heading: &'static str,
    pub is_number: bool,
    cell: fn(&Row, &Context) -> Option<Cell>,
}

/// What a cell can depend on besides its row.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Timestamp,
    pub status: &'a dyn Fn(&Row) -> String,
    pub group_by: Option<&'a GroupBy>,
}

enum Cell {
    Text(String),
    Dollars(f64),
    Gib(i32),
    /// A time in the past. CSV shows the time itself, and tables show how long ago it was.
    Since(Timestamp),
    /// A time in the future. CSV shows the time itself, and tables show how long is left.
    Until(Timestamp),
}

/// A cell of the HTML report's table.
#[derive(Default, Serialize)]
pub struct PageCell {
    text: String,
    /// What a column of numbers is sorted by.
    value: Option<f64>,
}

fn text(value: impl ToString) -> Option<Cell> {
    Some(Cell::Text(value.to_string()))
}

const fn column(name: &'static str, heading: &'static str, cell: fn(&Row, &Context) -> Option<Cell>) -> Column {
    Column { name, heading, is_number: false, cell }
}

const fn number(name: &'static str, heading: &'static str, cell: fn(&Row, &Context) -> Option<Cell>) -> Column {
    Column { name, heading, is_number: true, cell }
}

const fn only_in_csv(name: &'static str, cell: fn(&Row, &Context) -> Option<Cell>) -> Column {
    column(name, name, cell)
}

const ID: Column = column("id", "Volume", |row, _| text(&row.facts.id));
const ACTION: Column = column("action", "Action", |row, _| text(row.action));
const STATUS: Column = column("status", "Status", |row, context| text((context.status)(row)));
const REASON: Column = column("reason", "Reason", |row, _| text(row.finding.reason));
const KIND: Column = column("kind", "Kind", |row, _| text(kind_of(row)));
const STUCK_SINCE: Column = number("stuckSince", "Stuck", |row, _| row.facts.stuck_since.map(Cell::Since));
const IDLE_SINCE: Column = number("idleSince", "Idle", |row, _| row.facts.idle_since.map(Cell::Since));
const UNUSED_SINCE: Column = number("unusedSince", "Unused for", |row, _| row.unused_since().map(Cell::Since));
const COST: Column = number("monthlyCost", "$/month", |row, _| row.facts.monthly_cost.map(Cell::Dollars));
const SIZE: Column = number("sizeGiB", "Size", |row, _| row.facts.size_gib.map(Cell::Gib));
const PV: Column = column("pv", "PV", |row, _| text(row.facts.pv.as_ref()?));
const FULL_CLAIM: Column = column("fullClaim", "Claim", |row, _| text(row.facts.claim.as_ref()?));
const CLUSTER: Column = column("cluster", "Cluster", |row, _| text(row.whereabouts.as_ref()?.cluster.as_ref()?));
const EXPIRES: Column = number("expires", "Expires in", |row, _| row.facts.expires.map(Cell::Until));
const GROUP: Column = column("group", "Group", |row, context| text(context.group_by?.key_of(row)?));

/// Programs may count the columns, so a new column goes into [`CSV_END`].
pub const CSV: &[Column] = &[
    ID,
    ACTION,
    REASON,
    STUCK_SINCE,
    COST,
    only_in_csv("due", |row, _| text(row.facts.due?)),
    only_in_csv("outcome", |row, _| text(row.outcome?)),
    only_in_csv("class", |row, _| text(row.class?)),
    PV,
    only_in_csv("namespace", |row, _| text(&row.facts.claim.as_ref()?.namespace)),
    only_in_csv("claim", |row, _| text(&row.facts.claim.as_ref()?.name)),
    only_in_csv("attachments", |row, _| {
        let instances = row.facts.attachments.iter().map(|it| it.instance.as_ref().map_or("", |id| id.as_str()));
        text(Vec::from_iter(instances).join(" "))
    }),
    SIZE,
    only_in_csv("type", |row, _| text(row.facts.volume_type.as_ref()?)),
    only_in_csv("zone", |row, _| text(row.facts.zone.as_ref()?)),
    only_in_csv("snapshot", |row, _| text(row.facts.snapshot.as_ref()?)),
    only_in_csv("message", |row, _| text(&row.finding.message)),
    only_in_csv("next", |row, _| text(row.finding.next.as_ref()?)),
    only_in_csv("error", |row, _| text(row.error.as_ref()?)),
    only_in_csv("takenOver", |row, _| text(row.facts.taken_over)),
    only_in_csv("stage", |row, _| text(row.facts.stage?)),
    only_in_csv("idle", |row, _| text(row.facts.idle?)),
    IDLE_SINCE,
    only_in_csv("waste", |row, _| text(row.facts.waste?)),
    only_in_csv("created", |row, _| text(row.facts.created?)),
    only_in_csv("tags", |row, _| text(serde_json::json!(row.tags))),
    only_in_csv("prices", |row, _| text(&row.prices)),
];
/// The last columns of every CSV file. In a fleet's file they follow [`CSV_OF_FLEET`].
pub const CSV_END: &[Column] = &[EXPIRES, only_in_csv("owner", |row, _| text(row.facts.owner.as_ref()?))];
/// A fleet's CSV has these columns after the columns of [`CSV`].
pub const CSV_OF_FLEET: &[Column] = &[
    only_in_csv("account", |row, _| text(&row.whereabouts.as_ref()?.account)),
    only_in_csv("region", |row, _| text(&row.whereabouts.as_ref()?.region)),
    CLUSTER,
];
pub const TABLE: &[Column] = &[ID, STATUS, REASON, STUCK_SINCE, COST, SIZE, FULL_CLAIM, PV, GROUP];
pub const TABLE_OF_IDLE: &[Column] = &[ID, STATUS, KIND, IDLE_SINCE, EXPIRES, COST, SIZE, FULL_CLAIM, PV, GROUP];
pub const TABLE_OF_FLEET: &[Column] = &[ID, CLUSTER, KIND, ACTION, UNUSED_SINCE, COST, SIZE, FULL_CLAIM, GROUP];
pub const PAGE: &[Column] = &[ID, FULL_CLAIM, GROUP, STATUS, UNUSED_SINCE, SIZE, COST];
pub const PAGE_OF_FLEET: &[Column] = &[ID, CLUSTER, FULL_CLAIM, GROUP, STATUS, UNUSED_SINCE, SIZE, COST];

impl Context<'_> {
    /// The layout's columns, with the group only if the report is grouped.
    pub fn columns_of(&self, layout: &'static [Column]) -> Vec<&'static Column> {
        layout.iter().filter(|column| column.name != GROUP.name || self.group_by.is_some()).collect()
    }
}

impl Column {
    pub fn for_csv(&self, row: &Row, context: &Context) -> String {
        match (self.cell)(row, context) {
            None => String::new(),
            Some(Cell::Text(text)) => text,
            Some(Cell::Dollars(dollars)) => format!("{dollars:.2}"),
            Some(Cell::Gib(size)) => size.to_string(),
            Some(Cell::Since(time) | Cell::Until(time)) => time.to_string(),
        }
    }

    pub fn for_terminal(&self, row: &Row, context: &Context) -> String {
        match (self.cell)(row, context) {
            None => "-".into(),
            Some(Cell::Text(text)) => text,
            Some(Cell::Dollars(dollars)) => format!("{dollars:.2}"),
            Some(Cell::Gib(size)) => format!("{size}Gi"),
            Some(Cell::Since(time)) => roughly(context.now.after(time)),
            Some(Cell::Until(time)) => roughly(time.after(context.now)),
        }
    }

    pub fn for_page(&self, row: &Row, context: &Context) -> PageCell {
        let (text, value) = match (self.cell)(row, context) {
            None if self.name == COST.name && row.facts.size_gib.is_some() => ("unpriced".into(), None),
            None => return PageCell::default(),
            Some(Cell::Text(text)) => (text, None),
            Some(Cell::Dollars(dollars)) => (super::html::dollars(dollars), Some(dollars)),
            Some(Cell::Until(time)) => (roughly(time.after(context.now)), Some(time.after(context.now).as_secs_f64())),
            Some(Cell::Gib(size)) => (format!("{size} GiB"), Some(size.into())),
            Some(Cell::Since(time)) => (roughly(context.now.after(time)), Some(context.now.after(time).as_secs_f64())),
        };
        PageCell { text, value }
    }
}
