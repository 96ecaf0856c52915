//! `status`.

use super::{
    Failure,
    args::Global,
    examine::Examination,
    output::{Format, fail_on, print, write_json},
};
use crate::views::status::Status;

pub async fn run(global: &Global) -> Result<(), Failure> {
    let status = Examination::begin(global).await?.diagnose(Status::new);
    print(|out| if global.output == Format::Json { write_json(out, &status) } else { status.write_table(out) })?;
    fail_on(status.problems)
}
