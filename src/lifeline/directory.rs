//! Finds the dead among a directory's files, and removes the files that are of no more use.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use crate::sys::clock;
use crate::sys::death::{Death, Finding, LIVE, UNFINISHED, examine};
use crate::time::Moment;

const DEAD: &str = "dead";
/// An unfinished file is not locked at first, so only its age shows that its writer is gone.
const UNFINISHED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Survey {
    pub alive: Vec<PathBuf>,
    pub dead: Vec<Dead>,
    /// Why a file that nobody locks proved nothing.
    pub doubt: Option<&'static str>,
}

pub struct Dead {
    pub death: Death,
    /// When its record may be released.
    pub due: Moment,
}

/// The deaths that the last survey found, by their files. A death is for good, so its file is not examined again. In a
/// crash loop there are dozens of such files, and reading them would delay the next release.
pub type Known = BTreeMap<PathBuf, Death>;

pub fn survey(dir: &Path, known: &mut Known) -> io::Result<Survey> {
    let mut survey = Survey::default();
    let mut earlier = std::mem::take(known);
    for path in fs::read_dir(dir)?.flatten().map(|entry| entry.path()) {
        let kind = path.extension().and_then(|kind| kind.to_str()).unwrap_or_default();
        let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
        if kind == UNFINISHED && is_ours(&path) && age() > Some(UNFINISHED_FOR) {
            let _ = fs::remove_file(&path);
        } else if matches!(kind, LIVE | DEAD) && is_ours(&path) {
            match earlier.remove(&path).map_or_else(|| examine(&path), |death| Ok(Finding::Dead(death))) {
                Ok(Finding::Alive) => survey.alive.push(path),
                Ok(Finding::Dead(death)) => {
                    survey.dead.extend(note_time_of_death(&path, death.clone()));
                    known.insert(path, death);
                }
                Ok(Finding::Removed) => {}
                Ok(Finding::NoProof(doubt)) => {
                    survey.doubt = Some(doubt);
                    let _ = fs::remove_file(&path);
                }
                Err(_) => {} // Another sweep has just moved it, or it is no file that we can read.
            }
        }
    }
    Ok(survey)
}

/// Others' files in the directory are left alone.
fn is_ours(path: &Path) -> bool {
    let id = path.file_name().and_then(|name| name.to_str()?.split('.').next());
    id.is_some_and(|id| id.len() == 16 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The time of death goes into the file's name, because no process of a crash loop may live long enough
/// to remember it. The file stays for a lease after that, since a write of the dead may land late.
fn note_time_of_death(path: &Path, death: Death) -> Option<Dead> {
    let now = clock::now();
    let name = path.file_name()?.to_str()?;
    let died = name.split('.').nth(1).and_then(|nanos| nanos.parse().ok()).map(Moment).unwrap_or_else(|| {
        let _ = fs::rename(path, path.with_extension(format!("{}.{DEAD}", now.0)));
        now
    });
    let due = died + Duration::from_millis(death.contents().delay_millis);
    if now > due + Duration::from_millis(death.contents().lease_millis) {
        let _ = fs::remove_file(path);
    }
    Some(Dead { death, due })
}
