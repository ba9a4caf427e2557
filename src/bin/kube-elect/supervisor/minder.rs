//! The supervisor's thread that listens to one keeper, and kills it if it stops answering.

use std::io::{self, BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::process::Child;

use kube_elect::crossbeam_channel::Sender;

use super::messages::{self, Instruction, Report};

/// A keeper is pinged this often in each lease.
pub const PINGS_IN_A_LEASE: u32 = 8;
/// We count pings and not time, so the keeper gets no blame for a freeze of the whole container.
const MOST_UNANSWERED: u32 = 4;

pub enum News {
    Report(Report),
    /// This comes last. The status is None if the keeper was killed.
    Gone {
        status: Option<u8>,
        was_silent: bool,
    },
}

/// Reads from `socket` must time out when the next ping is due.
pub fn mind(mut keeper: Child, socket: &UnixStream, news: &Sender<News>) {
    let mut reader = BufReader::new(socket);
    let mut line = String::new();
    let mut unanswered = 0;
    loop {
        match reader.read_line(&mut line) {
            Ok(1..) => {
                unanswered = 0;
                let report = serde_json::from_str(&std::mem::take(&mut line)).ok();
                let _ = report
                    .filter(|&report| report != Report::Well)
                    .map(|report| news.send(News::Report(report)));
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                unanswered += 1;
                if unanswered > MOST_UNANSWERED {
                    let _ = keeper.kill();
                }
                messages::send(socket, &Instruction::Ping);
            }
            _ => break,
        }
    }
    let status = keeper.wait().ok().and_then(|status| status.code()).map(|code| code as u8);
    let _ = news.send(News::Gone { status, was_silent: unanswered > MOST_UNANSWERED });
}
