//! What a member of a group costs, and how soon its shards move.

use std::path::Path;
use std::thread::sleep;

use rustix::process::Signal;

use crate::harness::{
    Cluster, Namespace, Process, Usage, built, micros, ms, secs, small, unix_micros, until,
};
use crate::report::{Samples, Table, milliseconds};

const RUNS: usize = 3;

/// At the default timing.
struct Group<'a> {
    ns: Namespace<'a>,
    program: &'a Path,
    count: usize,
    /// All but the one that comes and goes.
    members: Vec<Process>,
}

pub fn measure(cluster: &Cluster) -> Vec<Table> {
    let minimal = small("minimal", "ring,kubeconfig");
    let program = small("shards", "ring,kubeconfig,shards");
    let rows = [(256, 4), (4096, 4), (4096, 40)].map(|(count, members)| {
        let mut group = Group { ns: cluster.namespace(), program: &program, count, members: Vec::new() };
        group.members = (1..members).map(|_| group.start("stays", "")).collect();
        [group.at_rest(&minimal), group.moves()].map(|cells| format!("{count} | {members} | {cells}"))
    });
    let column = |index: usize| rows.iter().map(move |row| row[index].clone());
    vec![
        Table::new(
            "shards | members | requests a minute | CPU a minute | threads | sockets | resident over `minimal`",
            column(0),
        ),
        Table::new(
            "shards | members | shutdown | worst | kill, past the lease | worst | kill, with a guard | worst",
            column(1),
        ),
    ]
}

impl Group<'_> {
    fn start(&self, identity: &str, flags: &str) -> Process {
        let args = format!("--name group --identity {identity} --shards {} {flags}", self.count);
        Process::spawn(identity, self.ns.command(self.program).args(args.split_whitespace()))
    }

    /// Returns once the shares are even.
    fn join(&self, flags: &str) -> Process {
        let newcomer = self.start("goes", flags);
        let least = self.count / (self.members.len() + 1);
        until("even shares", || {
            sleep(secs(1));
            let shares: Vec<_> = self.members.iter().chain([&newcomer]).map(Process::shards).collect();
            shares.iter().sum::<usize>() == self.count && shares.iter().all(|&share| share >= least)
        });
        newcomer
    }

    fn at_rest(&self, minimal: &Path) -> String {
        let leaders = [(); 5].map(|()| {
            Process::spawn("minimal", self.ns.cluster.namespace().command(minimal).arg(Namespace::LOCK))
        });
        let mut last = self.join("");
        let all = || self.members.iter().chain([&last]).map(|member| Usage::of(member.id()));
        let totals =
            || (self.ns.requests_of("shards").len(), all().map(|usage| usage.cpu.as_millis()).sum::<u128>());
        sleep(secs(3));
        let before = totals();
        sleep(secs(60));
        let after = totals();
        let size = (self.members.len() + 1) as f64;
        let most = |figure: fn(Usage) -> u64| all().map(figure).max().unwrap();
        let resident = |usage: Usage| usage.resident as f64 / 1e6;
        let base = leaders.iter().map(|leader| resident(Usage::of(leader.id()))).collect::<Samples>();
        let cells = format!(
            "{:.1} | {:.0} ms | {} | {} | {:.2} MB",
            (after.0 - before.0) as f64 / size,
            (after.1 - before.1) as f64 / size,
            most(|usage| usage.threads),
            most(|usage| usage.sockets),
            all().map(resident).collect::<Samples>().median() - base.median()
        );
        last.stop();
        cells
    }

    fn moves(&self) -> String {
        let ended_by = |signal: Signal, flags: &str| {
            let mut member = self.join(flags);
            let sent = micros();
            member.signal(signal);
            member.wait();
            sent
        };
        let shutdown: Samples =
            (0..RUNS).map(|_| self.until_all_are_owned(ended_by(Signal::TERM, ""))).collect();
        let kill = |_| {
            ended_by(Signal::KILL, "");
            let leases = self.ns.leases().list().unwrap();
            let lease = leases.iter().find(|lease| lease["spec"]["holderIdentity"] == "goes").unwrap();
            self.until_all_are_owned(unix_micros(&lease["spec"]["renewTime"]) + secs(15).as_micros())
        };
        let kill: Samples = (0..RUNS).map(kill).collect();
        let _guard = Process::spawn(
            "guard",
            self.ns.command(built("kube-elect")).args(["guard", "--lifeline", "dir"]),
        );
        let guarded = (0..RUNS).map(|_| self.until_all_are_owned(ended_by(Signal::KILL, "--lifeline dir")));
        format!("{shutdown} | {kill} | {}", guarded.collect::<Samples>())
    }

    /// Looking often would compete for the cores.
    fn until_all_are_owned(&self, since: u128) -> f64 {
        until("every shard to have an owner", || {
            sleep(ms(1500));
            self.members.iter().map(Process::shards).sum::<usize>() == self.count
        });
        milliseconds(since, self.members.iter().filter_map(|member| member.last_at("gained")).max().unwrap())
    }
}
