mod golden;
mod round_trips;
mod rules;
