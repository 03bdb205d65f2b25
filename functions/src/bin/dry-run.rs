//! Returns the plan that `scale` would carry out now.

use spotfall_engine::dry_run;
use spotfall_functions::{Rights, serve};

fn main() -> Result<(), lambda_runtime::Error> {
    serve(Rights::ReadOnly, async |engine, _request, invocation| {
        Ok(dry_run(engine.cluster_name, engine.cluster, engine.cloud, Some(engine.store), invocation.clock).await?)
    })
}
