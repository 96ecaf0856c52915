mod classes;
mod holds;
mod identity;
mod pods;
