mod marks;
mod memory;
mod others;
mod removal;
mod waits;
