//! A server process that cannot outlive the test.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use rustix::process::{Pid, Signal, kill_process};

use super::{eventually, is_alive, tool, until};

/// It runs under a shell that kills it when its input closes: when we drop it, or end in any way.
pub struct Daemon {
    program: &'static str,
    /// Of its files `NAME.log` and `NAME.pid`.
    name: String,
    args: Vec<String>,
    dir: PathBuf,
    shell: Mutex<Option<Shell>>,
}

pub struct Shell(Child);

impl Daemon {
    /// It is not started yet.
    pub fn new(program: &'static str, name: String, args: &str, dir: &Path) -> Self {
        let args = args.split_whitespace().map(str::to_owned).collect();
        Self { program, name, args, dir: dir.to_owned(), shell: Mutex::default() }
    }

    pub fn start(&self) {
        self.kill();
        let log = File::create(self.file("log")).unwrap();
        let script = format!(r#""$@" & echo $! >{}.pid; read -r _; kill -KILL $!; wait"#, self.name);
        let mut command = Shell::command(&script, &self.dir);
        command.arg(tool(&[self.program])).args(&self.args).stderr(log);
        *self.shell.lock().unwrap() = Some(Shell(command.spawn().unwrap()));
    }

    pub fn kill(&self) {
        self.shell.lock().unwrap().take();
        let _ = std::fs::remove_file(self.file("pid"));
    }

    /// It neither answers nor closes a connection until it is thawed.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Asks it to stop, and does not wait.
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub fn wait_for_exit(&self) {
        let id = self.id();
        until("a server to stop", || !is_alive(id));
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.file("log")).unwrap()).into_owned()
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.id() as i32).unwrap(), signal).unwrap();
    }

    fn id(&self) -> u32 {
        eventually("a server's id", || std::fs::read_to_string(self.file("pid")).ok()?.trim().parse().ok())
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.dir.join(format!("{}.{extension}", self.name))
    }
}

impl Shell {
    /// Removes the directory at the end, when the servers may still be writing to it.
    pub fn cleaner(dir: &Path) -> Self {
        let script = r#"read -r _; until rm -rf "$PWD"; do sleep 1; done"#;
        Self(Self::command(script, dir).stderr(Stdio::null()).spawn().unwrap())
    }

    pub fn command(script: &str, dir: &Path) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("trap '' INT; {script}"), "sh"]).current_dir(dir);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        command
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.0.wait(); // Closes the input first.
    }
}

/// Below the range that the system hands out, so that nothing takes it while a server restarts.
pub fn free_port() -> u16 {
    static TAKEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut taken = TAKEN.lock().unwrap();
    let is_free = |port: &u16| !taken.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let port = std::iter::repeat_with(|| fastrand::u16(20_000..32_000)).find(is_free).unwrap();
    taken.push(port);
    port
}
