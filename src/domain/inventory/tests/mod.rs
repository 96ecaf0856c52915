mod advisory;
mod others;
mod reads;
mod saved;
mod uses;
