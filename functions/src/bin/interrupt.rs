//! Takes spot warnings and other notices. It is apart from `scale` so that those never queue behind it.

use spotfall_functions::{Rights, run_passes, serve};

fn main() -> Result<(), lambda_runtime::Error> {
    serve(Rights::ReadWrite, run_passes)
}
