//! The log's lines about the command.

use kube_elect::Term;

use crate::signals::name;
use crate::supervisor::{Report, Rules};

pub fn log(report: Report, rules: &Rules, term: &Term) {
    let whom = if rules.spares_descendants { "the command" } else { "the command and its descendants" };
    match report {
        Report::Well | Report::Starting => {}
        Report::Started { id } => log::info!("started the command, as process {id}"),
        Report::Passed { signal } => log::info!("passed {} on to the command", name(signal)),
        Report::Stopping { signal, is_notice: false } => {
            log::info!("sent {} to {whom}, because the term has ended", name(signal));
        }
        Report::Stopping { signal, is_notice: true } => {
            log::warn!(
                "sent {} to {whom}, because the term will run out within {:?}",
                name(signal),
                rules.notice()
            );
        }
        Report::KilledAtDeadline if !term.valid_for().is_zero() && !term.is_active() => {
            log::warn!(
                "killed what was left of the command, because its grace of {:?} is over",
                rules.leftovers_grace()
            );
        }
        Report::KilledAtDeadline if rules.notice().is_zero() => log::warn!(
            "killed the command with no grace, because the term has run out: --notice would give it time to stop"
        ),
        Report::KilledAtDeadline => {
            log::warn!("killed what was left of the command, because its time to stop is over")
        }
        Report::KilledLeftovers => log::info!("killed the processes that the command left behind"),
        Report::KilledWithKeeper => {
            log::warn!("killed what was left of the command, because its keeper was dead or frozen")
        }
        Report::LeftForeground => log::warn!(
            "the command is suspended until `fg`, because it has the terminal as its input: to run it in the background, \
             use --stdin=false"
        ),
        Report::Suspended { signal } => {
            log::warn!(
                "the command was suspended by {}, and this replica still leads: SIGCONT resumes it",
                name(signal)
            );
        }
        Report::Exited { status } => log::info!("the command exited with status {status}"),
        Report::EndedBy { signal } => log::info!("the command was ended by {}", name(signal)),
    }
}
