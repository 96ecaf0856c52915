mod classes;
mod discard;
mod holds;
mod identity;
mod idle;
mod pods;
