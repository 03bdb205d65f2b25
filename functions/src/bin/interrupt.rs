//! Takes spot warnings and other notices. It is apart from `scale` so that those never queue behind it.

use spotfall_functions::{Rights, serve};

fn main() -> Result<(), lambda_runtime::Error> {
    serve(Rights::ReadWrite, async |engine, event, invocation| Ok(engine.handle(event, &invocation).await?))
}
