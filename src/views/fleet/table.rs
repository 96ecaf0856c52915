//! The fleet for a terminal: totals by cluster, and then the most expensive volumes.

use std::io::{self, Write};

use console::style;

use super::{Fleet, Member};
use crate::{
    domain::{
        judge::Reason,
        model::to_the_second,
        row::Row,
        text::{count, printable},
    },
    views::report::{
        columns::{Context, TABLE_OF_FLEET},
        table::{MOST_IDLE_ROWS, columns, or_dash, volume_lines, write_lists, write_rest_of},
        waste::{Sum, most_expensive},
    },
};

impl Fleet {
    pub fn write_table(&self, out: &mut dyn Write, all: bool) -> io::Result<()> {
        writeln!(out, "Audit of {}, {}", count(self.clusters.len(), "cluster"), to_the_second(self.generated_at))?;
        if !self.prices.is_empty() {
            self.waste.write_lines(out, &self.snapshots.waste, &self.price_basis())?;
        }
        let cells = self.clusters.iter().map(|Member { name, context, account, region, status, volumes, waste }| {
            let [unused, size, cost] = waste.cells();
            let [name, account, region] = [name, account, region].map(|text| or_dash(text.as_ref()));
            [
                name,
                status.to_string(),
                volumes.to_string(),
                unused,
                size,
                cost,
                account,
                region,
                or_dash(context.as_ref()),
            ]
        });
        let header = ["CLUSTER", "STATUS", "VOLUMES", "UNUSED", "GiB", "$/MONTH", "ACCOUNT", "REGION", "CONTEXT"];
        let lines = columns(header, cells);
        writeln!(out, "\n{}", style(&lines[0]).dim())?;
        lines[1..].iter().try_for_each(|line| writeln!(out, "{line}"))?;
        if let Some(grouping) = &self.grouping {
            grouping.write_table(out)?;
        }

        let most = if all { usize::MAX } else { MOST_IDLE_ROWS };
        let rows_where = |is_wanted: fn(&&Row) -> bool| Vec::from_iter(self.volumes.iter().filter(is_wanted));
        write_rows(out, "Unused", &rows_where(|row| row.facts.waste.is_some()), most, &self.context())?;
        write_rows(
            out,
            "Named by two clusters",
            &rows_where(|row| row.finding.reason == Reason::Contested),
            most,
            &self.context(),
        )?;
        self.snapshots.write_table(out, self.generated_at, all)?;
        write_lists(out, &[("Note", self.notes.clone())])?;
        self.advice.iter().try_for_each(|advice| advice.write(out))
    }
}

fn write_rows(out: &mut dyn Write, title: &str, rows: &[&Row], most: usize, context: &Context) -> io::Result<()> {
    let shown = most_expensive(rows.iter().copied(), most);
    let lines = volume_lines(TABLE_OF_FLEET, shown.iter().copied(), context);
    if !rows.is_empty() {
        let title = format!("{title}: {}", Sum::of(rows.iter().copied()));
        writeln!(out, "\n{}\n{}", style(title).bold(), style(&lines[0]).dim())?;
    }
    for (line, row) in lines[1..].iter().zip(&shown) {
        writeln!(out, "{line}\n    {}", printable(&row.finding.message))?;
        if let Some(command) = &row.finding.next {
            writeln!(out, "    {} {}", style("next:").dim(), style(printable(command)).cyan())?;
        }
    }
    write_rest_of(out, rows, &shown)
}
