//! One connection, from its request to its end. Nothing here waits.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use super::request::Request;
use super::response::{LongPoll, Response};
use crate::sys::threads::catch;

/// For the request to arrive, and again for the client to take the answer.
const TIMEOUT: Duration = Duration::from_secs(5);

pub type AnswerFn = Box<dyn FnMut(&Request) -> Response + Send>;

pub struct HttpConnection {
    pub stream: TcpStream,
    pub stage: HttpStage,
    /// When the present stage is cut short.
    pub until: Instant,
    is_head: bool,
}

pub enum HttpStage {
    Reading(Vec<u8>),
    Polling(LongPoll),
    /// What is left to send.
    Writing(Vec<u8>),
    /// We read what is left of the request. If we closed with that unread, the client could lose our answer to a reset.
    Closing,
    Closed,
}

impl HttpConnection {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream,
            stage: HttpStage::Reading(Vec::new()),
            until: Instant::now() + TIMEOUT,
            is_head: false,
        })
    }

    /// The socket is ready for what this stage waits for. `may_poll` says whether there is room for another long poll.
    pub fn go_on(&mut self, answer: &mut AnswerFn, may_poll: bool) {
        let mut bytes = [0; 8192];
        let result = match &self.stage {
            HttpStage::Writing(rest) => self.stream.write(rest),
            _ => self.stream.read(&mut bytes),
        };
        let count = match result {
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                return;
            }
            result => result.unwrap_or(0),
        };
        match &mut self.stage {
            // The client has gone. If it has only closed its own half, it can still read an answer.
            HttpStage::Polling(_) if count == 0 => self.cut_short(),
            _ if count == 0 => self.stage = HttpStage::Closed,
            HttpStage::Reading(head) => {
                head.extend(&bytes[..count]);
                if let Some(request) = Request::parse(head) {
                    let response =
                        request.map_or_else(|refusal| refusal, |request| self.answer(&request, answer));
                    self.respond(response, may_poll);
                }
            }
            HttpStage::Writing(rest) if count < rest.len() => _ = rest.drain(..count),
            HttpStage::Writing(_) => {
                let _ = self.stream.shutdown(Shutdown::Write);
                self.stage = HttpStage::Closing;
            }
            HttpStage::Polling(_) | HttpStage::Closing | HttpStage::Closed => {}
        }
    }

    /// Answers a long poll whose answer is ready.
    pub fn look_again(&mut self) {
        if let HttpStage::Polling(poll) = &mut self.stage
            && catch("a long poll", &mut poll.is_ready).unwrap_or(true)
        {
            self.cut_short();
        }
    }

    /// Answers a long poll, and closes any other connection.
    pub fn cut_short(&mut self) {
        if let HttpStage::Polling(poll) = std::mem::replace(&mut self.stage, HttpStage::Closed) {
            self.respond(without_panic(poll.answer), false);
        }
    }

    fn answer(&mut self, request: &Request, answer: &mut AnswerFn) -> Response {
        self.is_head = request.method() == "HEAD";
        // `OPTIONS *` asks about the server as a whole.
        if request.path() == "*" { Response::text(200, "ok") } else { without_panic(|| answer(request)) }
    }

    fn respond(&mut self, mut response: Response, may_poll: bool) {
        match response.poll.take() {
            Some(poll) if may_poll => {
                self.until = poll.until;
                self.stage = HttpStage::Polling(poll);
            }
            _ => {
                self.until = Instant::now() + TIMEOUT;
                self.stage = HttpStage::Writing(response.to_bytes(!self.is_head));
            }
        }
        self.look_again();
    }
}

fn without_panic(answer: impl FnOnce() -> Response) -> Response {
    catch("the handler", answer).unwrap_or_else(|_| Response::text(500, "the handler panicked"))
}
