mod marks;
mod memory;
mod others;
mod records;
mod removal;
mod takeover;
mod waits;
