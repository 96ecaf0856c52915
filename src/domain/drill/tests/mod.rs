mod expectations;
mod plan;
mod remains;
mod sweep;
