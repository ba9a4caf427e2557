//! What the builder has been told about deputies, and the checks on it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::port::Port;
use crate::election::{Config, Deputies};
use crate::format::roster::Peer;
use crate::sys::host;
use crate::{Error, Timing};

const FAILOVER: Duration = Duration::from_secs(3);
/// Below this, ordinary scheduling would end terms.
const SHORTEST_FAILOVER: Duration = Duration::from_millis(100);
const SHORTEST_PROMISE: Duration = Duration::from_millis(50);
const RIDE_OUT: Duration = Duration::from_secs(180);
const LONGEST_RIDE_OUT: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub struct DeputySettings {
    pub address: Option<String>,
    pub failover: Option<Duration>,
    pub ride_out: Option<Duration>,
}

impl DeputySettings {
    pub fn check(&self, config: &Config) -> Result<(), Error> {
        let lease = config.timing.lease_duration();
        let failover = self.failover(&config.timing);
        let ride_out = self.ride_out();
        let problem = match &self.address {
            None if self.failover.or(self.ride_out).is_none() => return Ok(()),
            None => {
                "failover and ride-out are settings of deputies: give their address too, such as \":4041\""
                    .to_owned()
            }
            _ if !(SHORTEST_FAILOVER..=lease).contains(&failover) => {
                format!(
                    "the failover ({failover:?}) must be from {SHORTEST_FAILOVER:?} to the lease duration ({lease:?})"
                )
            }
            _ if config.timing.less_drift(failover) < SHORTEST_PROMISE => format!(
                "with this timing a deputy's promise would last under {SHORTEST_PROMISE:?}: raise the failover, or bring the \
                 lease duration nearer to the renew deadline"
            ),
            _ if ride_out.max(lease) > LONGEST_RIDE_OUT => {
                format!(
                    "with deputies, the ride-out ({ride_out:?}) and the lease duration ({lease:?}) must be a day or less"
                )
            }
            Some(_) => return Ok(()),
        };
        Err(Error::invalid(problem))
    }

    /// Binds the port, if an address was given, and completes the config. No deputy may begin within `delay` of our death.
    pub fn listen(&self, id: u64, delay: Duration, config: &mut Config) -> Result<Option<Port>, Error> {
        let Some(text) = &self.address else { return Ok(None) };
        let port = Port::bind(parse_address(text, host::env("POD_IP"))?, id)?;
        let identity = config.identity.clone();
        let key = port.signer.public_key.clone();
        let node = host::env("NODE_NAME");
        let us = Peer { elector: id, identity, key, address: port.address, node };
        // A deputy counts from our last ping, which may be a tenth of the failover before our death.
        let after_death = delay.saturating_add(delay / 4).min(config.timing.lease_duration());
        let failover = self.failover(&config.timing).max(after_death);
        config.deputies =
            Some(Deputies { us, network: host::network(), failover, ride_out: self.ride_out() });
        Ok(Some(port))
    }

    fn failover(&self, timing: &Timing) -> Duration {
        self.failover.unwrap_or(usual_failover(timing))
    }

    fn ride_out(&self) -> Duration {
        self.ride_out.unwrap_or(RIDE_OUT)
    }
}

pub fn usual_failover(timing: &Timing) -> Duration {
    FAILOVER.min(timing.lease_duration())
}

fn parse_address(text: &str, pod_ip: Option<String>) -> Result<SocketAddr, Error> {
    let refuse =
        |problem: &str| Error::invalid(format_args!("the address for deputies, {text:?}, {problem}"));
    let address = match text.strip_prefix(':').and_then(|port| port.parse().ok()) {
        Some(port) => pod_ip.and_then(|ip| ip.trim().parse::<IpAddr>().ok()).map(|ip| SocketAddr::new(ip, port)).ok_or_else(|| {
            refuse("needs the Pod's address in POD_IP: set that from the field status.podIP, or write IP:PORT")
        })?,
        None => text.parse().map_err(|_| refuse("is not valid: write :PORT, IP:PORT or [IPv6]:PORT"))?,
    };
    if address.ip().is_unspecified() {
        return Err(refuse(
            "is also what the other replicas are told, so it must be one that they can reach: write :PORT",
        ));
    }
    Ok(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_completed_or_refused_with_the_remedy() {
        let parse = |text, pod_ip: &str| {
            parse_address(text, Some(pod_ip.to_owned())).map_or_else(|e| e.to_string(), |a| a.to_string())
        };
        assert_eq!(parse(":4041", "10.0.0.7\n"), "10.0.0.7:4041");
        assert_eq!(parse(":4041", "fd00::7"), "[fd00::7]:4041");
        assert_eq!(parse("[fd00::8]:1", "10.0.0.7"), "[fd00::8]:1");
        for (text, remedy) in
            [(":4041", "status.podIP"), ("4041", ":PORT"), (":70000", ":PORT"), ("0.0.0.0:1", "can reach")]
        {
            assert!(parse(text, "").contains(remedy), "{text}");
        }
    }
}
