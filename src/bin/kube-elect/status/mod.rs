//! `kube-elect status`.

mod print;
mod rows;
mod view;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use kube_elect::controller::Api;
use kube_elect::for_the_program::{apis, is_lock, is_table, of_group};
use serde_json::{Value, json};

use self::print::{TablePrinter, print_json};
use self::rows::{Renewals, Row};
use self::view::LiveList;
use crate::Result;
use crate::flags::{self, Format};

/// A record that looks old may only come from a slow clock, so it is read again after this long.
const SECOND_LOOK: Duration = Duration::from_millis(2500);

pub fn status(flags: &flags::Status) -> Result<u8> {
    let client = flags.cluster.client()?;
    let mut api = apis(&client, flags.lock).pop().ok_or("this kind of lock cannot be shown")?;
    if flags.all_namespaces {
        api = api.all_namespaces();
    }
    let read = |api: &Api<Value>, name: Option<&str>| {
        name.map_or_else(|| api.list(), |name| Ok(vec![api.get(name)?]))
    };
    let mut name = flags.name();
    let mut renewals = Renewals::default();
    let mut objects = read(&api, name)?;
    // The name of a group stands for all its members, and for a lock of that name if there is one.
    if let Some(group) = name
        && objects.iter().any(is_table)
    {
        let members = of_group(&api, group);
        match members.list() {
            Ok(all) => {
                api = members;
                objects = all;
                name = None;
            }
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
    if rows.is_empty() && flags.output == Format::Table {
        let place = if flags.all_namespaces {
            String::new()
        } else {
            format!(" in {} namespace", client.namespace())
        };
        let _ = writeln!(io::stderr(), "No resources found{place}.");
    }
    if flags.watch {
        if let Some(name) = name {
            api = api.field_selector(&format!("metadata.name={name}"));
        }
        return follow(flags, api, renewals, rows);
    }
    let printed = match (flags.output, flags.name()) {
        (Format::Table, _) => TablePrinter::default().print(&rows),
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
    let mut view = LiveList::open(api)?;
    let mut table = TablePrinter::default();
    let mut news = shown.clone();
    loop {
        let printed = match flags.output {
            Format::Table => table.print(&news),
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
        let deleted = |row: &Row| {
            let Row { namespace, name, transitions, .. } = row.clone();
            Row { namespace, name, transitions, ..Row::default() }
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
