mod golden;
mod history;
mod round_trips;
mod rules;
mod snapshots;
mod state;
