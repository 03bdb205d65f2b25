import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import path from "node:path";
import { test } from "node:test";

import { emptyFolder, placeholders } from "./support/cdk";
import type { Template } from "./support/cloudformation";

/** The CLI looks for an account even to synthesize, and must not find a real one. */
const OFFLINE: NodeJS.ProcessEnv = {
  PATH: process.env.PATH,
  HOME: emptyFolder(),
  AWS_ACCESS_KEY_ID: "test",
  AWS_SECRET_ACCESS_KEY: "test",
  AWS_REGION: "us-east-1",
  AWS_ENDPOINT_URL: "http://127.0.0.1:9",
  AWS_EC2_METADATA_DISABLED: "true",
  CDK_DISABLE_CLI_TELEMETRY: "true",
  CDK_DISABLE_VERSION_CHECK: "1",
  npm_config_update_notifier: "false",
};

test("cdk synth accepts the example app", () => {
  const context = [
    "clusterName=k8s.example.com",
    "mode=active",
    "architecture=arm64",
    `builtFunctions=${placeholders()}`,
  ];
  const flags = ["--no-notices", "--no-lookups", "--strict", "--json", "--output", emptyFolder()];
  const output = execFileSync(
    "node_modules/.bin/cdk",
    ["synth", ...flags, ...context.flatMap((pair) => ["-c", pair])],
    {
      cwd: path.resolve(__dirname, ".."),
      env: OFFLINE,
      encoding: "utf8",
      stdio: "pipe",
    },
  );

  const functions = Object.values((JSON.parse(output) as Template).Resources).filter(
    ({ Type }) => Type === "AWS::Lambda::Function",
  );
  assert.equal(functions.length, 4);
  for (const { Properties } of functions) {
    assert.deepEqual(Properties.Architectures, ["arm64"]);
    assert.match(JSON.stringify(Properties.Environment), /"SPOTFALL_MODE":"active"/);
  }
});
