mod marks;
mod memory;
mod others;
mod removal;
mod takeover;
mod waits;
