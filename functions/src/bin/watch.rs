//! Watches for unschedulable pods between ticks, and wakes `scale`.

use serde_json::json;
use spotfall_functions::{Rights, serve};

fn main() -> Result<(), lambda_runtime::Error> {
    serve(Rights::ReadOnly, async |engine, _tick, invocation| Ok(json!({ "wakes": engine.watch(&invocation).await? })))
}
