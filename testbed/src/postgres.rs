//! One PostgreSQL server.

use std::fs::Permissions;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::process::{Process, retry_port_race};
use crate::{Identity, Port};

const REMEDY: &str = "Install PostgreSQL (`scripts/test` does, or `apt-get install postgresql`, \
    `dnf install postgresql-server`, `brew install postgresql`), and put its `initdb` on PATH.";
const PROGRAMS: [&str; 4] = ["initdb", "postgres", "psql", "pg_basebackup"];
/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65_534;

/// An empty PostgreSQL server on loopback that trusts everyone. Dropping it stops it.
#[derive(Debug)]
pub struct Postgres {
    process: Mutex<Option<Process>>,
    settings: Vec<String>,
    port: Port,
    dir: TempDir,
}

impl Postgres {
    /// Creates a database cluster, starts a server on it, and waits until that takes connections.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// The same with settings such as `fsync=on`, which is otherwise off.
    pub fn start_with(settings: &[&str]) -> Self {
        Self::on_data_from(
            "initdb",
            &["--username=postgres", "--auth=trust", "--encoding=UTF8"],
            settings,
        )
    }

    /// One that also speaks TLS, as `identity`.
    pub fn start_with_tls(identity: &Identity) -> Self {
        let mut server = Self::start();
        server.crash();
        for (source, name) in [(&identity.cert, "server.crt"), (&identity.key, "server.key")] {
            let path = server.dir.path().join("data").join(name);
            fs::copy(source, &path).expect("copy the identity");
            fs::set_permissions(&path, Permissions::from_mode(0o600)).expect("hide the identity");
            give_away(&path);
        }
        server.settings.push("ssl=on".into());
        server.restart();
        server
    }

    /// A server that follows this one.
    pub fn standby(&self) -> Self {
        Self::on_data_from(
            "pg_basebackup",
            &["--write-recovery-conf", "--checkpoint=fast", "-d", &self.url()],
            &[],
        )
    }

    fn on_data_from(program: &str, arguments: &[&str], settings: &[&str]) -> Self {
        let dir = unprivileged_dir("tenure-postgres-");
        let mut command = unprivileged(&bin_dir().join(program), dir.path());
        output_of(command.args(["-D", "data", "--no-sync"]).args(arguments));
        let settings = ["fsync=off", "unix_socket_directories="].iter().chain(settings);
        let settings: Vec<_> = settings.map(ToString::to_string).collect();
        let (process, port) = retry_port_race(|| {
            let port = Port::reserve();
            Ok((spawn(dir.path(), &port, &settings)?, port))
        });
        Self { process: Mutex::new(Some(process)), settings, port, dir }
    }

    /// Ends the server at once, with nothing written that it had only in memory.
    pub fn crash(&self) {
        *self.process.lock().expect("no start has failed") = None;
    }

    /// Starts a server that has [crashed](Self::crash), and waits until it has recovered.
    pub fn restart(&self) {
        let process = retry_port_race(|| spawn(self.dir.path(), &self.port, &self.settings));
        *self.process.lock().expect("no start has failed") = Some(process);
    }

    /// What `psql` prints for `sql`: the rows, with `|` between their columns.
    pub fn query(&self, sql: &str) -> String {
        let mut psql = Command::new(bin_dir().join("psql"));
        output_of(psql.args(["-XqAt", "-v", "ON_ERROR_STOP=1", "-d", &self.url(), "-c", sql]))
    }

    /// `postgres://postgres@127.0.0.1:PORT/postgres`.
    pub fn url(&self) -> String {
        Self::url_at(self.port())
    }

    /// The URL of a server that is reached at `port`, such as a [`Proxy`](crate::Proxy)'s.
    pub fn url_at(port: u16) -> String {
        format!("postgres://postgres@127.0.0.1:{port}/postgres")
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }
}

fn spawn(dir: &Path, port: &Port, settings: &[String]) -> Result<Process, String> {
    let mut postgres = unprivileged(&bin_dir().join("postgres"), dir);
    postgres.args(["-D", "data", "-h", "127.0.0.1", "-p", &port.number().to_string()]);
    postgres.args(settings.iter().flat_map(|setting| ["-c", setting]));
    // Unlike SIGKILL, SIGQUIT also ends the server's children and frees its shared memory.
    Process::spawn(&mut postgres, &dir.join("log"), Signal::QUIT, REMEDY)
        .ready(|process| process.log().contains("ready to accept"))
}

fn output_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}. {REMEDY}"));
    assert!(
        output.status.success(),
        "{command:?} failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

pub(crate) fn unprivileged(program: &Path, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(dir).env("LC_ALL", "C");
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

pub(crate) fn unprivileged_dir(prefix: &str) -> TempDir {
    let dir = TempDir::with_prefix(prefix).expect("create a directory");
    give_away(dir.path());
    dir
}

fn give_away(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).expect("give a file to nobody");
    }
}

/// Debian keeps the server's programs off PATH, in a directory for each version.
fn bin_dir() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(versions.map(|version| version.path().join("bin")))
        .find(|dir| PROGRAMS.iter().all(|program| dir.join(program).is_file()))
        .unwrap_or_else(|| panic!("cannot find {PROGRAMS:?} in one directory. {REMEDY}"))
}
