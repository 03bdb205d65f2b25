//! Runs passes on the tick, on launch failures and when woken.

use spotfall_functions::{Rights, serve};

fn main() -> Result<(), lambda_runtime::Error> {
    serve(Rights::ReadWrite, async |engine, event, invocation| Ok(engine.handle(event, &invocation).await?))
}
