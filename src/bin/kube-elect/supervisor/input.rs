//! The command's standard input. A command that is started again must not get only the rest of that input.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, SeekFrom, fstat, seek, tell};
use rustix::io::{Errno, ioctl_fionread};
use rustix::stdio::stdin;

/// A pipe that has any room takes this much without blocking.
const PIPE_BUF: usize = 4096;

pub enum Input {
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

/// Copies our input into a pipe of our own, so that we can tell whether a command has read any of it.
pub struct Relay {
    reader: PipeReader,
    /// Until the first command starts. A replica that never leads takes nothing from its input.
    writer: Mutex<Option<PipeWriter>>,
    /// How many bytes have gone into the pipe. It is locked during each write.
    written: Arc<Mutex<u64>>,
}

impl Input {
    /// Our own standard input.
    pub fn ours() -> io::Result<Self> {
        Ok(match FileType::from_raw_mode(fstat(stdin())?.st_mode) {
            FileType::RegularFile => Self::File { start: OnceLock::new() },
            FileType::Fifo | FileType::Socket => {
                let (reader, writer) = io::pipe()?;
                Self::Stream(Relay { reader, writer: Mutex::new(Some(writer)), written: Arc::default() })
            }
            _ => Self::Device,
        })
    }

    pub fn for_the_command(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::None => None,
            Self::Device | Self::File { .. } => Some(stdin()),
            Self::Stream(relay) => Some(relay.reader.as_fd()),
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
        let Self::Stream(relay) = self else { return false };
        let written = relay.written.lock().unwrap_or_else(PoisonError::into_inner);
        ioctl_fionread(&relay.reader) != Ok(*written)
    }
}

impl Relay {
    fn start(&self) -> io::Result<()> {
        let Some(writer) = self.writer.lock().unwrap_or_else(PoisonError::into_inner).take() else {
            return Ok(());
        };
        let written = self.written.clone();
        std::thread::Builder::new().spawn(move || {
            if let Err(error) = copy(writer, &written) {
                log::error!("the command's input ends here, because ours cannot be read: {error}");
            }
        })?;
        Ok(())
    }
}

fn copy(mut pipe: PipeWriter, written: &Mutex<u64>) -> io::Result<()> {
    let mut bytes = [0; PIPE_BUF];
    loop {
        wait_until_ready(stdin(), PollFlags::IN)?;
        let count = match rustix::io::read(stdin(), &mut bytes) {
            Ok(0) => return Ok(()),
            Err(Errno::AGAIN | Errno::INTR) => continue,
            result => result?,
        };
        wait_until_ready(pipe.as_fd(), PollFlags::OUT)?;
        let mut written = written.lock().unwrap_or_else(PoisonError::into_inner);
        pipe.write_all(&bytes[..count])?;
        *written += count as u64;
    }
}

fn wait_until_ready(descriptor: BorrowedFd<'_>, what_for: PollFlags) -> io::Result<()> {
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&descriptor, what_for)], None))?;
    Ok(())
}
