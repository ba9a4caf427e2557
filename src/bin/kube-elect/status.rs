//! `kube-elect status`. It reads the stored formats, which `docs/formats.md` specifies.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use kube_elect::LockKind;
use kube_elect::controller::Api;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::Result;
use crate::flags::{self, Format};
use crate::terminal::plain;
use crate::view::View;

/// A record that looks old may only come from a slow clock, so it is read again after this long.
const SECOND_LOOK: Duration = Duration::from_millis(2500);
const GROUP: &str = "kube-elect/group";
const HEADINGS: [&str; 9] =
    ["NAMESPACE", "NAME", "HOLDER", "ADDRESS", "IN OFFICE", "TRANSITIONS", "RENEWING", "SHARDS", "DEPUTIES"];

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    name: String,
    holder: Option<String>,
    address: Option<String>,
    acquire_time: Option<String>,
    transitions: u64,
    renewing: bool,
    /// Their identities. None unless the holder takes deputies.
    #[serde(skip_serializing_if = "Option::is_none")]
    deputies: Option<Vec<String>>,
    /// Of a group's member.
    #[serde(flatten)]
    share: Option<Share>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Share {
    count: u16,
    /// Ranges, ends included.
    shards: Vec<[u16; 2]>,
}

/// For each lock, its record's time and when we saw that change.
#[derive(Default)]
struct Renewals(BTreeMap<(String, String), (Value, Option<Instant>)>);

pub fn status(flags: &flags::Status) -> Result<u8> {
    let client = flags.cluster.client()?;
    let api = match flags.lock {
        LockKind::ConfigMaps => client.api("v1", "configmaps"),
        LockKind::Endpoints => client.api("v1", "endpoints"),
        _ => client.api("coordination.k8s.io/v1", "leases"),
    };
    let api = if flags.all_namespaces { api.all_namespaces() } else { api }.timeout(Duration::from_secs(15));
    let read = |api: &Api<Value>, name: Option<&str>| {
        name.map_or_else(|| api.list(), |name| Ok(vec![api.get(name)?]))
    };
    let (mut name, mut renewals) = (flags.name.as_deref(), Renewals::default());
    let mut objects = read(&api, name)?;
    // The name of a group stands for all its members, and for a lock of that name if there is one.
    let mut api = api;
    if let Some(group) = name.filter(|_| objects.iter().any(is_table)) {
        let members = api.label_selector(&format!("{GROUP}={group}"));
        match members.list() {
            Ok(all) => (api, objects, name) = (members, all, None),
            Err(error) if error.is_forbidden() && objects.iter().any(is_lock) => {
                log::warn!("a group has this name too, but its members cannot be shown: {error}");
            }
            Err(error) => return Err(error.into()),
        }
    }
    let mut rows = renewals.rows(&objects);
    if rows.iter().any(|row| row.holder.is_some() && !row.renewing) {
        std::thread::sleep(SECOND_LOOK);
        rows = renewals.rows(&read(&api, name)?);
    }
    let printed = match (flags.output, flags.name.as_deref()) {
        _ if flags.watch => {
            let api = name.iter().fold(api, |api, name| api.field_selector(&format!("metadata.name={name}")));
            return follow(flags, api, renewals, rows);
        }
        (Format::Table, _) => print_table(&rows, &mut [0; HEADINGS.len()], true),
        (Format::Json, None) => print_json(&rows),
        (Format::Json, Some(name)) if !objects.iter().any(is_table) => {
            print_json(rows.first().ok_or_else(|| format!("{name:?} holds no record of an election"))?)
        }
        (Format::Json, Some(group)) => {
            let (lock, members): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.name == group);
            let mut json = lock
                .first()
                .map_or(json!({ "name": group, "holder": null, "address": null }), |lock| json!(lock));
            if name.is_none() {
                json["members"] = json!(members);
            }
            print_json(&json)
        }
    };
    done(printed)
}

fn follow(flags: &flags::Status, api: Api<Value>, mut renewals: Renewals, mut shown: Vec<Row>) -> Result<u8> {
    let mut view = View::open(api)?;
    let (mut widths, mut news, mut is_first) = ([0; HEADINGS.len()], shown.clone(), true);
    loop {
        let printed = match flags.output {
            Format::Table => print_table(&news, &mut widths, std::mem::take(&mut is_first)),
            Format::Json => news.iter().try_for_each(print_json),
        };
        if printed.is_err() {
            return done(printed);
        }
        let mut before: BTreeMap<_, _> = shown.iter().map(|row| ((&row.namespace, &row.name), row)).collect();
        let rows = loop {
            let objects = view.next()?;
            let rows = renewals.rows(objects.iter().map(|object| &**object));
            // A watch that has died looks just like a holder that has.
            let has_stopped = |row: &&Row| {
                let was_renewing = before.get(&(&row.namespace, &row.name)).is_some_and(|old| old.renewing);
                was_renewing && row.holder.is_some() && !row.renewing
            };
            if rows.iter().find(has_stopped).is_none_or(|row| view.confirm(&row.namespace, &row.name)) {
                break rows;
            }
        };
        news = rows
            .iter()
            .filter(|&row| before.remove(&(&row.namespace, &row.name)) != Some(row))
            .cloned()
            .collect();
        let deleted = |row: &Row| Row {
            holder: None,
            address: None,
            acquire_time: None,
            renewing: false,
            deputies: None,
            share: None,
            ..row.clone()
        };
        news.extend(before.into_values().map(deleted));
        shown = rows;
    }
}

/// A reader that has had enough, such as `head`, is no error.
fn done(printed: io::Result<()>) -> Result<u8> {
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}

impl Renewals {
    fn rows<'a>(&mut self, objects: impl IntoIterator<Item = &'a Value>) -> Vec<Row> {
        let earlier = std::mem::take(self);
        objects
            .into_iter()
            .filter(|object| !is_table(object) || is_lock(object))
            .filter_map(|object| self.row(&earlier, object))
            .collect()
    }

    fn row(&mut self, earlier: &Self, object: &Value) -> Option<Row> {
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let annotation = |key: &str| {
            object["metadata"]["annotations"][key]
                .as_str()
                .map(|json| serde_json::from_str::<Value>(json).unwrap_or_default())
        };
        let mut roster = Value::Null;
        let (record, address, transitions) = if object["kind"] == "Lease" {
            // Another client that takes over leaves our annotation behind.
            let (spec, note) = (&object["spec"], annotation("kube-elect/claim").unwrap_or_default());
            let is_current = ["holderIdentity", "renewTime"].iter().all(|field| note[field] == spec[field]);
            if is_current {
                roster = note["deputies"].clone();
            }
            (spec.clone(), text(&note["address"]).filter(|_| is_current), spec["leaseTransitions"].as_u64())
        } else {
            let record = annotation("control-plane.alpha.kubernetes.io/leader")?;
            (record.clone(), text(&record["kubeElectAddress"]), record["leaderTransitions"].as_u64())
        };
        let key = (text(&object["metadata"]["namespace"])?, text(&object["metadata"]["name"])?);
        let changed = earlier
            .0
            .get(&key)
            .and_then(|(time, at)| if *time == record["renewTime"] { *at } else { Some(Instant::now()) });
        self.0.insert(key.clone(), (record["renewTime"].clone(), changed));

        let age = changed
            .map(|at| at.elapsed().as_secs())
            .or_else(|| Some(seconds_since(record["renewTime"].as_str()?)?.unsigned_abs()));
        // With deputies the record states the long lease, but a healthy holder renews well within its usual one.
        let lease = roster["leaseMillis"]
            .as_u64()
            .map(|millis| millis.div_ceil(1000))
            .or(record["leaseDurationSeconds"].as_u64());
        let holder = text(&record["holderIdentity"]);
        Some(Row {
            namespace: key.0,
            name: key.1,
            address,
            acquire_time: text(&record["acquireTime"]).filter(|_| holder.is_some()),
            transitions: transitions.unwrap_or_default(),
            renewing: holder.is_some() && age.is_some_and(|age| Some(age) < lease),
            deputies: roster["listed"]
                .as_array()
                .map(|listed| listed.iter().filter_map(|deputy| text(&deputy["identity"])).collect()),
            share: annotation("kube-elect/share")
                .filter(|_| holder.is_some())
                .and_then(|share| serde_json::from_value(share).ok()),
            holder,
        })
    }
}

fn is_table(lease: &Value) -> bool {
    lease["metadata"]["labels"][GROUP] == lease["metadata"]["name"]
}

/// Whether an election has ever used this Lease.
fn is_lock(lease: &Value) -> bool {
    !lease["spec"]["holderIdentity"].is_null()
}

fn seconds_since(time: &str) -> Option<i64> {
    Some((OffsetDateTime::now_utc() - OffsetDateTime::parse(time, &Rfc3339).ok()?).whole_seconds())
}

/// JSON allows some characters raw that a terminal obeys.
fn print_json(value: &impl Serialize) -> io::Result<()> {
    let escape = |c: char| {
        if c.is_ascii_graphic() || c == ' ' {
            c.to_string()
        } else {
            c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
        }
    };
    writeln!(io::stdout(), "{}", serde_json::to_string(value)?.chars().map(escape).collect::<String>())
}

fn print_table(rows: &[Row], widths: &mut [usize; HEADINGS.len()], with_headings: bool) -> io::Result<()> {
    let cells = |row: &Row| {
        let shown = |text: &Option<String>| text.as_deref().map_or("-".to_owned(), plain);
        let in_office =
            row.acquire_time.as_deref().and_then(seconds_since).map(|seconds| match seconds.max(0) {
                seconds @ ..120 => format!("{seconds}s"),
                seconds @ ..7200 => format!("{}m", seconds / 60),
                seconds @ ..172_800 => format!("{}h", seconds / 3600),
                seconds => format!("{}d", seconds / 86_400),
            });
        let renewing = if row.renewing { "yes" } else { "no" }.to_owned();
        let share = row.share.as_ref().map(|Share { count, shards }| {
            format!("{} of {count}", shards.iter().map(|&[first, last]| (first..=last).len()).sum::<usize>())
        });
        [
            plain(&row.namespace),
            plain(&row.name),
            shown(&row.holder),
            shown(&row.address),
            shown(&in_office),
            row.transitions.to_string(),
            renewing,
            shown(&share),
            shown(&row.deputies.as_ref().filter(|all| !all.is_empty()).map(|all| all.join(","))),
        ]
    };
    // The column appears with the first lock that has deputies, so that other lines stay as they are.
    let columns =
        HEADINGS.len() - usize::from(widths[8] == 0 && rows.iter().all(|row| row.deputies.is_none()));
    let lines: Vec<_> = with_headings
        .then(|| HEADINGS.map(str::to_owned))
        .into_iter()
        .chain(rows.iter().map(cells))
        .collect();
    for (column, width) in widths.iter_mut().enumerate().take(columns) {
        // One long text must not push every line apart.
        *width = lines.iter().map(|line| line[column].chars().count().min(80)).fold(*width, usize::max);
    }
    lines.iter().try_for_each(|line| {
        let padded: Vec<_> =
            line[..columns].iter().zip(*widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        writeln!(io::stdout(), "{}", padded.join("   ").trim_end())
    })
}
