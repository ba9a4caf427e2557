//! The command's standard input. A command that is started again must not get only the rest of that input.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::OnceLock;

use rustix::fs::{FileType, SeekFrom, fstat, seek, tell};
use rustix::stdio::stdin;

use super::relay::Relay;

pub enum CommandInput {
    None,
    /// A terminal or another device.
    Device,
    /// Each start of the command reads it from where the first start did.
    File {
        start: OnceLock<u64>,
    },
    /// A pipe or a socket. What has been read from it is gone.
    Stream(Relay),
}

impl CommandInput {
    /// Our own standard input.
    pub fn ours() -> io::Result<Self> {
        Ok(match FileType::from_raw_mode(fstat(stdin())?.st_mode) {
            FileType::RegularFile => Self::File { start: OnceLock::new() },
            FileType::Fifo => Self::Stream(Relay::new(false)?),
            FileType::Socket => Self::Stream(Relay::new(true)?),
            _ => Self::Device,
        })
    }

    pub fn for_the_command(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::None => None,
            Self::Device | Self::File { .. } => Some(stdin()),
            Self::Stream(relay) => Some(relay.for_the_command()),
        }
    }

    /// The command is about to start.
    pub fn prepare(&self) -> io::Result<()> {
        match self {
            Self::File { start } => {
                let position = tell(stdin())?;
                seek(stdin(), SeekFrom::Start(*start.get_or_init(|| position)))?;
            }
            Self::Stream(relay) => relay.start()?,
            Self::None | Self::Device => {}
        }
        Ok(())
    }

    /// Whether a command has read bytes that we cannot give again.
    pub fn is_spent(&self) -> bool {
        matches!(self, Self::Stream(relay) if relay.is_spent())
    }

    /// Whether the command was shown an end of its input that was none.
    pub fn is_cut_short(&self) -> bool {
        matches!(self, Self::Stream(relay) if relay.has_failed())
    }
}
