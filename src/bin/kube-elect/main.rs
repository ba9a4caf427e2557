//! `kube-elect`: leader election for programs in any language. `docs/program.md` is its manual.

mod answers;
mod candidate;
mod check;
mod cordon;
mod flags;
mod logger;
mod member;
mod promises;
mod routes;
mod run;
mod serve;
mod signals;
mod status;
mod supervisor;
mod terminal;
mod time_left;
mod tools;

use std::process::ExitCode;

use flags::Command;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T = ()> = std::result::Result<T, Error>;

fn main() -> ExitCode {
    supervisor::become_keeper_if_asked();
    let line = flags::parse();
    logger::install(line.timestamps);
    let result = match line.command {
        Command::Run(flags) => reaping(|| run::run(&flags)),
        // A check can leave orphans too.
        Command::Serve(flags) if flags.candidate.check.is_some() => reaping(|| serve::serve(&flags)),
        Command::Serve(flags) => serve::serve(&flags),
        Command::Legacy(flags) => serve::legacy(flags),
        Command::Status(flags) => status::status(&flags),
        Command::Transfer(flags) => tools::transfer(&flags),
        Command::Cordon(flags) => cordon::cordon(&flags, true),
        Command::Uncordon(flags) => cordon::cordon(&flags, false),
        Command::ForceUnlock(flags) => tools::force_unlock(&flags),
        Command::Guard(flags) => tools::guard(&flags),
        Command::Version => tools::version(),
        Command::Completion { shell } => tools::completion(shell),
    };
    let code = result.unwrap_or_else(|error| {
        log::error!("{error}");
        1
    });
    log::logger().flush();
    code.into()
}

fn reaping(work: impl FnOnce() -> Result<u8> + Send) -> Result<u8> {
    supervisor::reaping_orphans(work)?
}
