mod classes;
mod holds;
mod pods;
