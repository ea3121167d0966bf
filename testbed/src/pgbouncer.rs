//! A connection pooler in front of PostgreSQL.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::postgres::{unprivileged, unprivileged_dir};
use crate::process::{Process, retry_port_race};
use crate::{Port, Postgres};

const REMEDY: &str = "Install PgBouncer (`scripts/test` does, or `apt-get install pgbouncer`).";

/// PgBouncer in transaction mode, with its defaults otherwise. Dropping it stops it.
#[derive(Debug)]
pub struct PgBouncer {
    _process: Process,
    port: Port,
    _dir: TempDir,
}

impl PgBouncer {
    /// Starts one for `server`, and waits until it takes connections.
    pub fn start(server: &Postgres) -> Self {
        let dir = unprivileged_dir("tenure-pgbouncer-");
        // Debian puts it where only root's PATH looks.
        let program = Some(Path::new("/usr/sbin/pgbouncer")).filter(|path| path.is_file());
        let (process, port) = retry_port_race(|| {
            let port = Port::reserve();
            let settings = format!(
                "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
                 auth_type = any\npool_mode = transaction\nmax_client_conn = 500\n",
                server.port(),
                port.number(),
            );
            fs::write(dir.path().join("pgbouncer.ini"), settings).expect("write the settings");
            let mut command = unprivileged(program.unwrap_or(Path::new("pgbouncer")), dir.path());
            let process = Process::spawn(
                command.arg("pgbouncer.ini"),
                &dir.path().join("log"),
                Signal::KILL,
                REMEDY,
            )
            .ready(|process| process.log().contains("process up"))?;
            Ok((process, port))
        });
        Self { _process: process, port, _dir: dir }
    }

    /// The URL of the server's database, through this.
    pub fn url(&self) -> String {
        Postgres::url_at(self.port.number())
    }
}
