//! Short forms of an engine's inputs and outputs, so that a person can follow a trace.

use std::fmt::{Display, Formatter, Result};

use crate::election::{Decision, GroupChange, Input, Op, Output, Reply};
use crate::format::record::{Change, Record, Stored};
use crate::format::share;

pub struct Short<T>(pub T);

impl Display for Short<&Record> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let claim = &self.0.claim;
        let time = claim.renewed.get(14..23).unwrap_or(&claim.renewed);
        let holder = if claim.is_free() { "free" } else { &claim.holder };
        write!(f, "[{holder}, {} s from {time}", claim.seconds.unwrap_or_default())?;
        claim.key.iter().try_for_each(|key| write!(f, ", key {key}"))?;
        for listing in claim.roster.iter().flat_map(|roster| &roster.listed) {
            write!(f, ", deputy {} #{:.3}", listing.deputy.identity, listing.number.0 as f64 / 1e9)?;
        }
        self.0
            .live_offer()
            .iter()
            .try_for_each(|offer| write!(f, ", offer {} of {}", offer.test, offer.peer.identity))?;
        self.0.live_ask().iter().try_for_each(|ask| write!(f, ", asked by {}", ask.identity))?;
        self.0.preferred.iter().try_for_each(|other| write!(f, ", prefers {other}"))?;
        share::text(claim).iter().try_for_each(|text| write!(f, ", {text}"))?;
        f.write_str("]")
    }
}

impl Display for Short<Option<&Stored>> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self.0 {
            Some(stored) => write!(f, "v{} {}", stored.version, Short(&stored.record)),
            None => f.write_str("absent"),
        }
    }
}

impl Display for Short<&Input> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self.0 {
            Input::Reply(id, Reply { result: Ok(found), .. }) => {
                write!(f, "reply #{}: {}", id.0, Short(found.as_ref()))
            }
            Input::Reply(id, Reply { result: Err(error), .. }) => write!(f, "reply #{}: {error}", id.0),
            Input::Changed(_, Change::Stored(stored))
            | Input::GroupChanged(_, GroupChange::Changed(_, stored)) => {
                write!(f, "news: {}", Short(Some(stored)))
            }
            Input::Datagram(datagram) => {
                write!(f, "a {:?} of {:.3}", datagram.kind, datagram.serial.0 as f64 / 1e9)
            }
            Input::GroupChanged(_, GroupChange::Listed { version, .. }) => write!(f, "a list at v{version}"),
            other => write!(f, "{other:?}"),
        }
    }
}

impl Display for Short<&Output> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self.0 {
            Output::Send { id, op: Op::Write(write), .. } => {
                let version = write.previous().map_or(0, Stored::version);
                let record = Short(write.record());
                write!(f, "sends #{}: write {record} over v{version} of its object {}", id.0, write.object())
            }
            Output::Send { id, op, .. } => write!(f, "sends #{}: {op:?}", id.0),
            Output::Decision(_, Decision::Begin(begin)) => {
                write!(
                    f,
                    "LEADS with token {}, until {:.3} on its clock",
                    begin.token(),
                    begin.until().0 as f64 / 1e9
                )
            }
            Output::Decision(_, Decision::Extend(extension)) => {
                write!(f, "leads until {:.3} on its clock", extension.until().0 as f64 / 1e9)
            }
            Output::Dispatch(dispatch) => {
                write!(f, "sends n{} a {:?}", dispatch.parts().0.port(), dispatch.parts().1.kind)
            }
            Output::Decision(_, Decision::End(reason)) => write!(f, "STOPS: {reason}"),
            other => write!(f, "{other:?}"),
        }
    }
}
