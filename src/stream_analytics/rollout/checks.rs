//! Asks Azure, while the job still runs, whether a change can work.

use std::time::Duration;

use super::context::Context;
use super::course::{Course, Then};
use super::outcome::Warning;
use crate::stream_analytics::arm::Live;
use crate::stream_analytics::error::{Error, Refusal};
use crate::stream_analytics::schema::job::QUERY;

const COMPILE_LIMIT: Duration = Duration::from_secs(30);

/// A check that Azure cannot make is a warning.
pub async fn run(cx: &Context, course: &Course, job: &Live) -> Result<Vec<Warning>, Error> {
    if course.then != Then::Start || !course.change.touches(&QUERY) {
        return Ok(Vec::new());
    }
    match tokio::time::timeout(COMPILE_LIMIT, cx.client.compile(&course.current, &course.target, job)).await {
        Ok(Ok(errors)) if errors.is_empty() => Ok(Vec::new()),
        Ok(Ok(errors)) => Err(Refusal::DoesNotCompile(errors).into()),
        Ok(Err(error)) => Ok(vec![Warning::QueryUnchecked(error.to_string())]),
        Err(_) => Ok(vec![Warning::QueryUnchecked(format!("no answer in {COMPILE_LIMIT:?}"))]),
    }
}
