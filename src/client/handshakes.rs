//! Races the handshakes of a new connection.
//!
//! A balancer sends some connections to a server that is frozen or gone. Such a server never finishes a TLS handshake. A
//! handshake is no request, so trying several cannot make anything happen twice.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sys::sync::lock;

const SHORTEST_HEAD_START: Duration = Duration::from_millis(200);
const LONGEST_HEAD_START: Duration = Duration::from_secs(4);
/// The first is kept to the end, since it is the likeliest to finish on a slow server.
const MOST_AT_ONCE: usize = 3;
/// With one server of two gone, so many in a row reach that one in one case of 64.
const MOST_BROKEN: u32 = 6;
/// One thread serves all handshakes. It waits this long for the newest, and then takes a brief look at the others.
const TURN: Duration = Duration::from_millis(100);
const BRIEF_LOOK: Duration = Duration::from_millis(1);

/// Makes connections to one address.
pub trait Dialler {
    type Handshake;
    type Error;

    /// Connects, and gives None if that takes longer than `patience`. `number` counts the tries of this race from 0.
    fn dial(&self, number: usize, patience: Duration) -> Result<Option<Self::Handshake>, Self::Error>;

    /// Works on the handshake for up to `patience`, and says whether it is complete.
    fn shake(&self, handshake: &mut Self::Handshake, patience: Duration) -> Result<bool, Self::Error>;

    /// Whether another server may do better. A wrong certificate is wrong on all of them.
    fn is_worth_another_try(&self, error: &Self::Error) -> bool;
}

/// How long a handshake gets before the next one starts. All requests of a client share this. When handshakes are slow
/// or fail on every server, it grows, so that we do not add to the servers' load.
pub struct HeadStart(Mutex<Duration>);

impl Default for HeadStart {
    fn default() -> Self {
        Self(Mutex::new(SHORTEST_HEAD_START))
    }
}

impl HeadStart {
    fn get(&self) -> Duration {
        *lock(&self.0)
    }

    fn note_handshake(&self, took: Duration) {
        *lock(&self.0) = (took * 4).clamp(SHORTEST_HEAD_START, LONGEST_HEAD_START);
    }
}

struct Racer<H> {
    handshake: H,
    began: Instant,
}

/// Gives the first handshake to finish, or None if none does within `limit`.
pub fn race<D: Dialler>(
    dialler: &D,
    head_start: &HeadStart,
    limit: Duration,
) -> Result<Option<D::Handshake>, D::Error> {
    let deadline = Instant::now() + limit;
    let first_gap = head_start.get();
    let mut gap = first_gap;
    let mut racers = Vec::new();
    let mut broken = 0;
    for number in 0.. {
        let began = Instant::now();
        if began >= deadline {
            break;
        }
        let mut round = || {
            let mut wait = Duration::ZERO;
            if let Some(handshake) = dialler.dial(number, gap.min(deadline - began))? {
                if racers.len() == MOST_AT_ONCE {
                    racers.remove(1);
                }
                racers.push(Racer { handshake, began });
                wait = gap;
            }
            run_until(dialler, &mut racers, deadline.min(Instant::now() + wait))
        };
        match round() {
            Ok(Some(winner)) => {
                head_start.note_handshake(winner.began.elapsed());
                return Ok(Some(winner.handshake));
            }
            Ok(None) => gap += gap / 4,
            Err(error) => {
                broken += 1;
                if broken == MOST_BROKEN || !dialler.is_worth_another_try(&error) {
                    return Err(error);
                }
            }
        }
    }
    head_start.note_handshake(first_gap);
    Ok(None)
}

/// It looks at each racer at least once. A racer that breaks is removed, and its error is returned.
fn run_until<D: Dialler>(
    dialler: &D,
    racers: &mut Vec<Racer<D::Handshake>>,
    end: Instant,
) -> Result<Option<Racer<D::Handshake>>, D::Error> {
    loop {
        for index in 0..racers.len() {
            let left = end.saturating_duration_since(Instant::now());
            let is_newest = index + 1 == racers.len();
            let patience = if is_newest { left.clamp(BRIEF_LOOK, TURN) } else { BRIEF_LOOK };
            match dialler.shake(&mut racers[index].handshake, patience) {
                Ok(true) => return Ok(Some(racers.remove(index))),
                Ok(false) => {}
                Err(error) => {
                    racers.remove(index);
                    return Err(error);
                }
            }
        }
        if racers.is_empty() || Instant::now() >= end {
            return Ok(None);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[derive(Clone, Copy)]
    enum Server {
        Sound,
        Frozen,
        Gone,
        WrongCertificate,
        /// It is sound, but connecting to it takes longer than the head start.
        BehindSlowProxy,
        /// It finishes once this many connections have been made.
        Slow(usize),
    }

    /// Each connection goes to the next of these servers, and the last takes all that are left.
    struct Balancer(&'static [Server], Cell<usize>);

    impl Dialler for Balancer {
        type Handshake = usize;
        type Error = &'static str;

        fn dial(&self, number: usize, _: Duration) -> Result<Option<usize>, &'static str> {
            self.1.set(number + 1);
            if let Server::BehindSlowProxy = self.0[0] {
                std::thread::sleep(SHORTEST_HEAD_START * 2);
            }
            Ok(Some(number))
        }

        fn shake(&self, number: &mut usize, patience: Duration) -> Result<bool, &'static str> {
            match self.0[(*number).min(self.0.len() - 1)] {
                Server::Sound | Server::BehindSlowProxy => return Ok(true),
                Server::Slow(connections) if self.1.get() >= connections => return Ok(true),
                Server::Gone => return Err("reset"),
                Server::WrongCertificate => return Err("certificate"),
                Server::Frozen | Server::Slow(_) => std::thread::sleep(patience),
            }
            Ok(false)
        }

        fn is_worth_another_try(&self, error: &&'static str) -> bool {
            *error == "reset"
        }
    }

    /// The winner, and the number of connections.
    fn run(servers: &'static [Server]) -> (Result<Option<usize>, &'static str>, usize) {
        let balancer = Balancer(servers, Cell::new(0));
        (race(&balancer, &HeadStart::default(), Duration::from_secs(60)), balancer.1.get())
    }

    #[test]
    fn the_first_handshake_to_finish_wins() {
        use Server::*;
        assert_eq!(run(&[Sound]), (Ok(Some(0)), 1));
        assert_eq!(run(&[Frozen, Gone, Frozen, Frozen, Sound]), (Ok(Some(4)), 5));
        assert_eq!(run(&[Slow(5), Frozen]), (Ok(Some(0)), 5));
        assert_eq!(run(&[BehindSlowProxy]), (Ok(Some(0)), 1));
        assert_eq!(run(&[Gone]), (Err("reset"), 6));
        assert_eq!(run(&[WrongCertificate, Sound]), (Err("certificate"), 1));
    }

    #[test]
    fn a_client_stops_racing_while_no_server_answers() {
        let head_start = HeadStart::default();
        let frozen = Balancer(&[Server::Frozen], Cell::new(0));
        for _ in 0..2 {
            assert_eq!(race(&frozen, &head_start, Duration::from_millis(500)), Ok(None));
        }
        assert_eq!((frozen.1.get(), head_start.get()), (1, SHORTEST_HEAD_START * 16));
    }
}
