//! A standard error that can stall or close. The examples' logger then blocks, or panics.

use std::io::{PipeWriter, Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{ms, until};

pub struct Sink {
    writer: PipeWriter,
    stalled: Arc<AtomicBool>,
}

impl Sink {
    /// Takes all that is written, until it is stalled.
    pub fn open() -> Self {
        let (mut reader, writer) = std::io::pipe().unwrap();
        let stalled = Arc::<AtomicBool>::default();
        let sink = Self { writer, stalled: stalled.clone() };
        thread::spawn(move || {
            while reader.read(&mut [0; 4096]).is_ok_and(|count| count > 0) {
                while stalled.load(SeqCst) {
                    thread::sleep(ms(50));
                }
            }
        });
        sink
    }

    /// Every write fails.
    pub fn closed() -> Self {
        Self { writer: std::io::pipe().unwrap().1, stalled: Arc::default() }
    }

    /// Fills the pipe, so that every write blocks.
    pub fn stall(self) -> Self {
        self.stalled.store(true, SeqCst);
        let mut filler = self.writer();
        thread::spawn(move || filler.write_all(&[b'\n'; 1 << 20]));
        let has_room = || poll(&mut [PollFd::new(&self.writer, PollFlags::OUT)], Some(&Timespec::default()));
        until("the pipe to fill", || has_room() == Ok(0));
        self
    }

    pub fn writer(&self) -> PipeWriter {
        self.writer.try_clone().unwrap()
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        self.stalled.store(false, SeqCst);
    }
}
