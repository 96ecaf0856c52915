//! `status`.

use super::examine::Examination;
use crate::{
    cli::{
        failure::{Failure, fail_on},
        global::Global,
        output::{Format, print, write_json},
    },
    views::status::Status,
};

pub async fn run(global: &Global) -> Result<(), Failure> {
    let status = Examination::begin(global).await?.diagnose(Status::new);
    print(|out| if global.output == Format::Json { write_json(out, &status) } else { status.write_table(out) })?;
    fail_on(status.problems)
}
