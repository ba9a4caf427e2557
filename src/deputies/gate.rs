//! Which datagrams are let in. Anyone in the cluster can reach the port, so all others are dropped without a word.

use std::sync::Mutex;

use super::keys::{SIGNATURE, Verifier};
use crate::format::datagram::{BODY, Datagram, DatagramKind};
use crate::format::roster::Peer;
use crate::sys::sync::lock;
use crate::time::Moment;

pub const LENGTH: usize = BODY + SIGNATURE;

pub struct Gate {
    us: u64,
    verifier: Verifier,
    trusted: Mutex<Vec<(Peer, Latest)>>,
}

/// The serial and kind of a peer's latest answer, and of its latest ping. One that is no later is a replay. They are kept
/// apart, since a ping's serial is from the peer's clock, and an answer's from ours.
type Latest = [Option<(Moment, DatagramKind)>; 2];

impl Gate {
    pub fn new(us: u64, verifier: Verifier) -> Self {
        Self { us, verifier, trusted: Mutex::default() }
    }

    pub fn trust(&self, peers: Vec<Peer>) {
        let mut trusted = lock(&self.trusted);
        let latest = |peer: &Peer| {
            trusted.iter().find(|(known, _)| known == peer).map_or([None; 2], |(_, latest)| *latest)
        };
        *trusted = peers
            .into_iter()
            .map(|peer| (latest(&peer), peer))
            .map(|(latest, peer)| (peer, latest))
            .collect();
    }

    /// The signature is checked last, since it costs the most, and with no lock held.
    pub fn admit(&self, bytes: &[u8]) -> Option<Datagram> {
        let (body, signature) = bytes.split_at_checked(BODY).filter(|_| bytes.len() == LENGTH)?;
        let datagram = Datagram::decode(body).filter(|datagram| datagram.to == self.us)?;
        let place = Some((datagram.serial, datagram.kind));
        let side = usize::from(datagram.kind == DatagramKind::Ping);
        let is_news = |(peer, latest): &(Peer, Latest)| peer.elector == datagram.from && place > latest[side];
        let key = lock(&self.trusted).iter().find(|known| is_news(known))?.0.key.clone();
        if !self.verifier.accepts(&key, body, signature) {
            return None;
        }
        lock(&self.trusted).iter_mut().find(|known| is_news(known))?.1[side] = place;
        Some(datagram)
    }
}

#[cfg(all(test, any(feature = "ring", feature = "aws-lc-rs")))]
mod tests {
    use super::*;
    use crate::deputies::keys::generate;

    #[test]
    fn only_a_trusted_peers_new_and_unchanged_datagram_is_let_in() {
        let (signer, verifier) = generate().unwrap();
        let (stranger, _) = generate().unwrap();
        let gate = Gate::new(2, verifier);
        let address = "127.0.0.1:1".parse().unwrap();
        let peer =
            Peer { elector: 1, identity: String::new(), key: signer.public_key.clone(), address, node: None };
        let ping =
            |serial| Datagram { kind: DatagramKind::Ping, from: 1, to: 2, tenure: 3, serial: Moment(serial) };
        let seal = |datagram: Datagram| signer.seal(&datagram.encode()).unwrap();
        assert_eq!(gate.admit(&seal(ping(5))), None, "its key is not in the Lease");
        gate.trust(vec![peer.clone()]);
        assert_eq!(
            gate.admit(&stranger.seal(&ping(9).encode()).unwrap()),
            None,
            "guarantee 13: another's signature"
        );
        assert_eq!(gate.admit(&seal(Datagram { to: 4, ..ping(9) })), None, "it is for another deputy");

        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut bytes = seal(ping(9));
            match rng.bool() {
                true => bytes[rng.usize(..LENGTH)] ^= rng.u8(1..),
                false => bytes.resize((LENGTH + rng.usize(1..2000)) % 2000, 0),
            }
            assert_eq!(gate.admit(&bytes), None, "{bytes:?}");
        }
        assert_eq!(gate.admit(&seal(ping(5))), Some(ping(5)), "none of those has changed anything");
        gate.trust(vec![peer]);
        assert_eq!(
            [5, 4, 6].map(|serial| gate.admit(&seal(ping(serial)))),
            [None, None, Some(ping(6))],
            "replays"
        );
        let promise = Datagram { kind: DatagramKind::Promise, ..ping(1) };
        assert_eq!(
            gate.admit(&seal(promise)),
            Some(promise),
            "the peer has led, and its clock is ahead of ours"
        );
    }
}
