//! Stands between a pipe or a socket that is our input, and the command. It lets us tell whether the command has read
//! anything. It takes from our input only what the command has read, since whoever started us may want the rest.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionread, read, retry_on_intr};
use rustix::net::{RecvFlags, recv};
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, tee};
use rustix::stdio::stdin;

/// Our pipe holds only one piece of this size. So it has room again just when the command has read all of it.
const PIECE: usize = 4096;

pub struct Relay(Arc<Pipe>);

struct Pipe {
    reader: PipeReader,
    is_from_socket: bool,
    progress: Mutex<RelayProgress>,
}

#[derive(Default)]
struct RelayProgress {
    /// Until the first command starts.
    writer: Option<PipeWriter>,
    /// Bytes that we have copied into the pipe, and that are still at the front of our input too.
    copied: usize,
    is_spent: bool,
    has_failed: bool,
}

impl Relay {
    pub fn new(is_from_socket: bool) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        fcntl_setpipe_size(&writer, PIECE)?;
        let progress = Mutex::new(RelayProgress { writer: Some(writer), ..RelayProgress::default() });
        Ok(Self(Arc::new(Pipe { reader, is_from_socket, progress })))
    }

    pub fn for_the_command(&self) -> BorrowedFd<'_> {
        self.0.reader.as_fd()
    }

    pub fn start(&self) -> io::Result<()> {
        let Some(mut writer) = self.0.progress().writer.take() else { return Ok(()) };
        let pipe = self.0.clone();
        std::thread::Builder::new().spawn(move || {
            if let Err(error) = pipe.fill(&mut writer) {
                pipe.progress().has_failed = true;
                log::error!("the command's input is cut short, because ours cannot be read: {error}");
            }
        })?;
        Ok(())
    }

    /// Whether a command has read anything.
    pub fn is_spent(&self) -> bool {
        self.0.take_what_was_read().is_err() || self.0.progress().is_spent
    }

    pub fn has_failed(&self) -> bool {
        self.0.progress().has_failed
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = self.0.take_what_was_read();
    }
}

impl Pipe {
    /// Returns at the end of our input.
    fn fill(&self, writer: &mut PipeWriter) -> io::Result<()> {
        loop {
            wait_until_ready(stdin(), PollFlags::IN)?;
            match self.copy_piece(writer) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
            wait_until_ready(writer.as_fd(), PollFlags::OUT)?;
            while self.take_what_was_read()? > 0 {
                std::thread::sleep(Duration::from_millis(10)); // A sandbox's pipe may have room sooner.
            }
        }
    }

    /// Leaves our input as it is.
    fn copy_piece(&self, writer: &mut PipeWriter) -> io::Result<usize> {
        let mut progress = self.progress();
        progress.copied = if self.is_from_socket {
            let mut piece = [0; PIECE];
            let (count, _) = recv(stdin(), &mut piece, RecvFlags::PEEK | RecvFlags::DONTWAIT)?;
            writer.write_all(&piece[..count])?;
            count
        } else {
            tee(stdin(), writer, PIECE, SpliceFlags::NONBLOCK)?
        };
        Ok(progress.copied)
    }

    /// Gives the number of bytes that the command has yet to read from the pipe.
    fn take_what_was_read(&self) -> io::Result<usize> {
        let mut progress = self.progress();
        let unread = ioctl_fionread(&self.reader)? as usize;
        while progress.copied > unread {
            progress.is_spent = true;
            // Another reader of our input may have taken those bytes, and we must not wait for more.
            let count = (progress.copied - unread).min(ioctl_fionread(stdin())? as usize);
            if count == 0 {
                return Err(Errno::NODATA.into());
            }
            progress.copied -= retry_on_intr(|| read(stdin(), &mut [0; PIECE][..count]))?;
        }
        Ok(unread)
    }

    fn progress(&self) -> MutexGuard<'_, RelayProgress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn wait_until_ready(descriptor: BorrowedFd<'_>, what_for: PollFlags) -> io::Result<()> {
    retry_on_intr(|| poll(&mut [PollFd::new(&descriptor, what_for)], None))?;
    Ok(())
}
