// npx cdk deploy -c clusterName=NAME [-c mode=active] [-c architecture=arm64] [-c builtFunctions=FOLDER]

import { App, CfnOutput, Stack } from "aws-cdk-lib";
import { Architecture } from "aws-cdk-lib/aws-lambda";

import { Spotfall, type SpotfallProps } from "../src";

const app = new App();

function context(key: string): string | undefined {
  return app.node.tryGetContext(key) as string | undefined;
}

const clusterName = context("clusterName");
if (!clusterName) throw new Error("No cluster is named; add -c clusterName=NAME");

const architectureName = context("architecture") ?? "x86_64";
const architecture = [Architecture.X86_64, Architecture.ARM_64].find(({ name }) => name === architectureName);
if (!architecture) throw new Error(`architecture is "${architectureName}"; set it to x86_64 or arm64`);

// Unlike a cluster's name, a stack's cannot hold dots or underscores.
const stack = new Stack(app, `spotfall-${clusterName.replace(/[^A-Za-z0-9]/g, "-")}`);

const spotfall = new Spotfall(stack, "Spotfall", {
  clusterName,
  architecture,
  mode: context("mode") as SpotfallProps["mode"],
  builtFunctions: context("builtFunctions"),
});

new CfnOutput(stack, "DryRunFunction", { value: spotfall.dryRunFunction.functionName });
new CfnOutput(stack, "Table", { value: spotfall.table.tableName });
new CfnOutput(stack, "LogGroup", { value: spotfall.logGroup.logGroupName });
new CfnOutput(stack, "FailureQueue", { value: spotfall.failureQueue.queueUrl });
