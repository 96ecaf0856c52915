mod chores;
mod marks;
mod removal;
mod waits;
