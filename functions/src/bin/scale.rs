//! Runs passes on the tick, on launch failures and when woken.

use spotfall_functions::{Rights, run_passes, serve};

fn main() -> Result<(), lambda_runtime::Error> {
    serve(Rights::ReadWrite, run_passes)
}
