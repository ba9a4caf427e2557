//! Why a program cannot be run. The system's own errors mislead: it says "not found" of a script that is there, if the
//! script's interpreter is not.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

/// The exit code that a shell would give, and the message.
pub type CannotRun = (u8, String);

/// As the system will look for it.
pub fn find_program(program: &OsStr) -> Result<PathBuf, CannotRun> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    let places: Vec<_> = match program.as_encoded_bytes().contains(&b'/') {
        true => vec![Path::new(program).to_owned()],
        false => std::env::split_paths(&path).map(|dir| dir.join(program)).collect(),
    };
    let mut problems = Vec::new();
    for place in &places {
        match examine(place) {
            Ok(()) => return Ok(place.clone()),
            Err(problem) => problems.extend(problem),
        }
    }
    let is_a_line = program.as_encoded_bytes().contains(&b' ');
    let hint = if is_a_line { "; no shell is used, so give each word as an argument of its own" } else { "" };
    let (code, cause) = problems.into_iter().next().unwrap_or((127, format!("not found{hint}")));
    Err((code, format!("cannot run {program:?}: {cause}")))
}

/// The C library would hand such a file to a shell, whatever it holds.
pub fn is_of_no_known_format(program: &OsStr) -> bool {
    let head = find_program(program).ok().and_then(|path| head(&path));
    head.is_some_and(|head| !head.starts_with(b"#!") && !head.starts_with(b"\x7fELF"))
}

/// The system has refused to start it.
pub fn explain(program: &OsStr, error: &io::Error) -> CannotRun {
    let (code, cause) = match (find_program(program), Errno::from_io_error(error)) {
        (Err(failure), _) => return failure,
        (_, Some(Errno::NOENT)) => (
            127,
            "it is there, but its loader is not: it was built for another processor, or for a C library that this image lacks".into(),
        ),
        (_, Some(Errno::NOEXEC)) => {
            (126, "it is a script that does not begin with #!, or was built for another processor".into())
        }
        _ => (126, error.to_string()),
    };
    (code, format!("cannot run {program:?}: {cause}"))
}

/// The error is None if nothing is there.
fn examine(place: &Path) -> Result<(), Option<CannotRun>> {
    let fail = |code, cause: &str| Err(Some((code, cause.to_owned())));
    let metadata = match fs::metadata(place) {
        Err(_) if place.is_symlink() => return fail(127, "it is a link to a file that is not found"),
        metadata => metadata.map_err(|_| None)?,
    };
    if metadata.is_dir() {
        return fail(126, "it is a directory");
    } else if rustix::fs::access(place, rustix::fs::Access::EXEC_OK).is_err() || !metadata.is_file() {
        let is_for_all = metadata.permissions().mode() & 0o111 == 0o111;
        return fail(
            126,
            if is_for_all {
                "it is not executable: its volume is mounted with noexec"
            } else {
                "it is not executable"
            },
        );
    }
    match interpreter(place).filter(|interpreter| !Path::new(interpreter).exists()) {
        Some(name) if name.ends_with('\r') => {
            fail(127, "its lines end in CR LF, as on Windows: save it with LF alone")
        }
        Some(name) => fail(127, &format!("its interpreter {name:?} is not found")),
        None => Ok(()),
    }
}

/// As much as the kernel reads to choose how to run a file.
fn head(file: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    File::open(file).ok()?.take(256).read_to_end(&mut head).ok()?;
    Some(head)
}

/// What a script's first line names.
fn interpreter(script: &Path) -> Option<String> {
    let head = head(script)?;
    let line = std::str::from_utf8(head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?).ok()?;
    line.split([' ', '\t']).find(|word| !word.is_empty()).map(str::to_owned)
}
