//! The `spotfall` command. Nothing that it does changes a cluster or an account.

mod commands;
mod output;
mod source;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A Kubernetes node autoscaler that runs on AWS Lambda and buys spot first.
#[derive(Parser)]
#[command(name = "spotfall", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show what Spotfall would do now, from a live cluster or from files
    Plan(commands::plan::Arguments),
    /// Watch the real engine ride out a spot shortage, with no account or cluster
    Demo,
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Plan(arguments) => commands::plan::run(&arguments),
        Command::Demo => commands::simulate::demo(),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("spotfall: {}", output::printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
