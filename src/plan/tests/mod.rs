mod chores;
mod marks;
mod memory;
mod removal;
mod waits;
