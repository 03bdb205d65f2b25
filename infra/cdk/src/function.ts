import { existsSync } from "node:fs";
import path from "node:path";

import * as lambda from "aws-cdk-lib/aws-lambda";
import { cargoLambdaVersion, RustFunction } from "cargo-lambda-cdk";
import type { Construct } from "constructs";

const MANIFEST: string = path.resolve(__dirname, "../../../functions/Cargo.toml");

export interface FunctionProps extends lambda.FunctionOptions {
  readonly binary: "scale" | "interrupt" | "watch" | "dry-run";
  readonly builtFunctions: string | undefined;
}

/** A function that runs one of the binaries, which is either taken as built or compiled during synthesis. */
export function createFunction(scope: Construct, id: string, props: FunctionProps): lambda.Function {
  const { binary, builtFunctions, ...options } = props;
  if (builtFunctions === undefined) {
    checkCanCompile();
    return new RustFunction(scope, id, {
      ...options,
      manifestPath: MANIFEST,
      binaryName: binary,
      bundling: { cargoLambdaFlags: ["--locked"] },
    });
  }
  return new lambda.Function(scope, id, {
    ...options,
    runtime: lambda.Runtime.PROVIDED_AL2023,
    handler: "bootstrap",
    code: lambda.Code.fromAsset(findBuilt(builtFunctions, binary)),
  });
}

function findBuilt(folder: string, binary: string): string {
  const unzipped = path.resolve(folder, binary);
  if (existsSync(`${unzipped}.zip`)) return `${unzipped}.zip`;
  if (existsSync(path.join(unzipped, "bootstrap"))) return unzipped;
  throw new Error(
    `Spotfall: ${path.resolve(folder)} holds neither ${binary}.zip nor ${binary}/bootstrap; ` +
      "point builtFunctions at an unpacked release, or at the output of cargo lambda build",
  );
}

function checkCanCompile(): void {
  if (!existsSync(MANIFEST)) {
    throw new Error(
      "Spotfall: the Rust source is not beside this package; point builtFunctions at an unpacked release",
    );
  }
  // RustFunction would fall back on Docker, which mounts the crate without the rest of its workspace.
  if (!cargoLambdaVersion()) {
    throw new Error(
      "Spotfall: compiling the functions needs Rust and cargo-lambda, and `cargo lambda --version` failed; " +
        "install them, or point builtFunctions at an unpacked release",
    );
  }
}
