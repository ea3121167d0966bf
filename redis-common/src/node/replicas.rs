//! How many replicas must confirm a grant or a renewal.
//!
//! It is all the live ones: with only a majority, the replica that stays behind in a planned
//! failover would confirm what the new primary never sees. The number rises at once. It falls only
//! when someone else vouches for the primary, because one that has lost its replicas and one that
//! has been deposed look the same.
//!
//! Under Sentinel and Cluster, a replica that is left out could be promoted at any time. So it is left
//! out only for as long as a majority keeps vouching, by a new process and an old one alike.
//!
//! Under Sentinel, a replica that comes back proves nothing either. It may have been promoted, have
//! granted locks, and then have been made a replica again by a Sentinel that had missed all that. So the
//! majority must go on vouching until such locks have lapsed.

use std::mem;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tenure_core::{Error, Result};
use tokio::time::Instant;

use super::session::Session;
use crate::health::Health;
use crate::server_error::{Code, server_error};
use crate::settings::{Servers, Settings};
use crate::topology::ReplicaReport;
use crate::transport::{Command, Reply};

/// How long replicas get to confirm one pipeline.
pub(super) const WAIT_LIMIT: Duration = Duration::from_millis(500);
/// How long replicas must have been missing before the number may fall.
const ABSENCE: Duration = Duration::from_secs(2);
/// How long a majority's word counts, and at what age it is asked for again.
const VOUCH_LIFETIME: Duration = Duration::from_secs(2);
const VOUCH_RENEWAL: Duration = Duration::from_millis(600);
/// A Sentinel takes 8 s to undo a promotion. After this long without a look, that may have been missed.
const UNWATCHED: Duration = Duration::from_secs(6);

/// Sends a pipeline, followed by `WAIT` if it `may_grant` or renew and replicas must confirm that.
/// Returns the replies, and the shortfall: why they did not, if so.
pub(super) async fn send(
    session: &Session,
    mut commands: Vec<Command>,
    may_grant: bool,
    now: Instant,
) -> Result<(Vec<Reply>, Option<Error>)> {
    let replicas = &session.server.replicas;
    let needed = if may_grant && session.has_replicas() { replicas.lock().needed(now) } else { 0 };
    let Some(confirming) = session.confirming.as_ref().filter(|_| needed > 0) else {
        return Ok((session.main.send(commands).await?, None));
    };
    commands.push(Command::new("WAIT", [&needed.to_string(), &WAIT_LIMIT.as_millis().to_string()]));
    let replies = confirming.send(commands).await?;
    let (latest, now) = (*replicas.lock(), Instant::now());
    let shortfall = match replies.last() {
        Some(Reply::Int(count)) if *count >= needed as i64 && !latest.are_doubted(now) => None,
        Some(Reply::Int(count)) => {
            session.server.context.trouble.notify_one();
            let why = ", and no majority of Sentinels or primaries vouches for this one";
            let why = if latest.lack_vouching(now) { why } else { "" };
            let only = if *count < needed as i64 { "only " } else { "" };
            Some(Error::unavailable(format!("{only}{count} of {needed} replicas confirmed{why}")))
        }
        Some(Reply::Error(reply)) => {
            let error = server_error(reply);
            if Code::of(reply) == Code::Denied && replicas.lock().do_without_wait() {
                tracing::warn!(target: "tenure", %error, "without WAIT, a failover can lose a lock");
            }
            Some(error.context("replicas cannot confirm"))
        }
        _ => Some(Reply::Nil.unexpected()),
    };
    Ok((replies, shortfall))
}

/// Takes what the primary says of its replicas. Fails if the session cannot serve them.
pub(super) fn apply_health(session: &Session, health: &Health) -> Result<()> {
    let (mut replicas, now) = (session.server.replicas.lock(), Instant::now());
    let after = replicas.with_health(health, session.opened, now);
    let before = mem::replace(&mut *replicas, after);
    drop(replicas);
    if after.needed(now) < before.needed(now) {
        let (address, replicas) = (&session.server.address, after.needed(now));
        tracing::warn!(target: "tenure", %address, replicas, "going on with fewer replicas");
    }
    if after.most() > 0 && session.confirming.is_none() {
        return Err(Error::unavailable("its new replica takes a second connection"));
    }
    session.has_replicas.store(after.most() > 0, Ordering::Relaxed);
    Ok(())
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Replicas {
    /// The user gave the number.
    fixed: Option<usize>,
    /// Without `WAIT` no replica counts as live, so all that are known are left out.
    can_wait: bool,
    /// How many have been live, less those that were given up on.
    expected: usize,
    /// How many the primary lists, in any state.
    attached: usize,
    missing_since: Option<Instant>,
    /// `None` at a fixed address, where nobody arbitrates.
    report: Option<ReplicaReport>,
    /// For how long one that has come back is doubted, and until when that is so now.
    doubt: Duration,
    doubted_until: Option<Instant>,
    last_health: Option<Instant>,
}

impl Replicas {
    pub(super) fn new(settings: &Settings, report: Option<ReplicaReport>) -> Self {
        let (fixed, expected) = (settings.options.replicas, report.map_or(0, |report| report.live));
        let doubts = matches!(settings.servers, Servers::Sentinel { .. }) && fixed.is_none();
        let doubt = if doubts { settings.options.loss_pause } else { Duration::ZERO };
        Self { fixed, can_wait: true, expected, report, doubt, ..Self::default() }
    }

    pub(super) fn needed(self, now: Instant) -> usize {
        let is_vouched = self.vouched_within(VOUCH_LIFETIME, now);
        self.fixed.unwrap_or(if is_vouched { self.expected } else { self.most() })
    }

    /// The most that [`needed`](Self::needed) can be without further news.
    pub(super) fn most(self) -> usize {
        let known = self.report.map_or(0, |report| report.known.max(self.attached));
        self.fixed.unwrap_or(self.expected.max(known))
    }

    /// A majority is not asked each time, and its word runs out by itself.
    pub(super) fn set_report(&mut self, mut report: Option<ReplicaReport>) {
        if let Some((new, old)) = report.as_mut().zip(self.report) {
            new.vouched = new.vouched.or(old.vouched);
        }
        self.report = report;
    }

    /// Takes what the primary says of itself. At a fixed address, a new connection vouches for it,
    /// since the name may lead to another server by now: `connected` is when that was opened.
    #[must_use]
    pub(super) fn with_health(mut self, health: &Health, connected: Instant, now: Instant) -> Self {
        let live = if self.can_wait { health.live_replicas() } else { 0 };
        let vouched = self.report.map_or(Some(connected), |report| report.vouched);
        if live >= self.expected || vouched.is_some_and(|when| self.were_absent_at(when)) {
            (self.expected, self.missing_since) = (live, None);
        } else {
            self.missing_since.get_or_insert(now);
        }
        self.attached = health.replicas().count();
        if live < self.most() || self.are_unwatched(now) {
            self.doubted_until = Some(now + self.doubt);
        }
        self.last_health = Some(now);
        self
    }

    /// Whether some are missing or still syncing, so that the number may change soon.
    pub(super) fn are_unsettled(self) -> bool {
        let are_syncing = self.can_wait && self.attached > self.expected;
        self.fixed.is_none() && (self.missing_since.is_some() || are_syncing)
    }

    /// Whether the Sentinels or the Cluster should be asked to vouch now.
    pub(super) fn want_vouching(self, now: Instant) -> bool {
        let depend_on_it = self.missing_since.is_some() || self.most() > self.expected;
        let depend_on_it = depend_on_it || Some(now) < self.doubted_until;
        self.fixed.is_none() && depend_on_it && !self.vouched_within(VOUCH_RENEWAL, now)
    }

    /// Whether only a new connection can show that it is safe to go on without those that are missing.
    pub(super) fn want_new_connection(self, now: Instant) -> bool {
        self.fixed.is_none() && self.report.is_none() && self.were_absent_at(now)
    }

    /// Whether replicas are needed only because no majority vouches for the primary.
    fn lack_vouching(self, now: Instant) -> bool {
        self.fixed.is_none() && self.needed(now) > self.expected || self.are_doubted(now)
    }

    /// Whether their confirmation is not enough, because one may have been the primary meanwhile.
    fn are_doubted(self, now: Instant) -> bool {
        let may_have_left = Some(now) < self.doubted_until || self.are_unwatched(now);
        may_have_left && !self.vouched_within(VOUCH_LIFETIME, now)
    }

    fn are_unwatched(self, now: Instant) -> bool {
        !self.doubt.is_zero() && self.last_health.is_some_and(|at| now > at + UNWATCHED)
    }

    /// Gives up on confirmation, unless the user has insisted on it. Returns whether that is new.
    fn do_without_wait(&mut self) -> bool {
        let is_new = self.can_wait && self.fixed.is_none();
        (self.can_wait, self.expected, self.missing_since) = (false, 0, None);
        is_new
    }

    fn were_absent_at(self, moment: Instant) -> bool {
        self.missing_since.is_some_and(|since| moment >= since + ABSENCE)
    }

    fn vouched_within(self, age: Duration, now: Instant) -> bool {
        self.report.and_then(|report| report.vouched).is_some_and(|when| now < when + age)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_live(count: usize) -> Health {
        let line = |number| format!("slave{number}:state=online,offset=1,lag=0\n");
        let info = Reply::Bytes((0..count).map(line).collect::<String>().into());
        Health::read(&[info, Reply::Array(vec![Reply::Int(1), Reply::Int(0)])]).unwrap()
    }

    fn settings(url: &str) -> Settings {
        url.parse().unwrap()
    }

    fn report(known: usize, live: usize, vouched: Option<Instant>) -> Option<ReplicaReport> {
        Some(ReplicaReport { known, live, vouched })
    }

    #[test]
    fn at_a_fixed_address_the_number_falls_only_late_and_on_a_new_connection() {
        let (start, late) = (Instant::now(), Instant::now() + 2 * ABSENCE);
        let replicas =
            Replicas::new(&settings("redis://a"), None).with_health(&with_live(2), start, start);
        let replicas = replicas.with_health(&with_live(1), start, start);
        let soon = start + ABSENCE / 2;
        assert_eq!(replicas.with_health(&with_live(1), soon, soon).needed(soon), 2);
        assert_eq!(replicas.with_health(&with_live(1), start, late).needed(late), 2);
        assert!(replicas.want_new_connection(late));
        assert_eq!(replicas.with_health(&with_live(1), late, late).needed(late), 1);
    }

    #[test]
    fn a_known_replica_is_left_out_only_while_a_majority_vouches() {
        let start = Instant::now();
        let mut replicas = Replicas::new(&settings("redis+cluster://a"), report(2, 1, None));
        replicas = replicas.with_health(&with_live(1), start, start);
        assert_eq!(replicas.needed(start), 2);
        replicas.set_report(report(2, 1, Some(start)));
        assert_eq!(replicas.needed(start), 1);
        assert!(!replicas.want_vouching(start) && replicas.want_vouching(start + VOUCH_RENEWAL));
        assert_eq!(replicas.needed(start + VOUCH_LIFETIME), 2);
    }

    #[test]
    fn under_sentinel_a_replica_that_may_have_been_away_is_doubted_for_a_pause() {
        let (start, pause) = (Instant::now(), Duration::from_secs(30));
        let watched = |url| {
            Replicas::new(&settings(url), report(1, 1, None)).with_health(
                &with_live(1),
                start,
                start,
            )
        };
        let (sentinel, cluster) = (watched("redis+sentinel://a/b"), watched("redis+cluster://a"));
        assert!(!sentinel.are_doubted(start) && sentinel.are_doubted(start + 2 * UNWATCHED));
        for (live, then) in [(0, start + ABSENCE), (1, start + 2 * UNWATCHED)] {
            let mut back = sentinel.with_health(&with_live(live), start, then);
            back = back.with_health(&with_live(1), start, then);
            let watched_until = |end: u64| {
                let times = (0..=end).map(|second| then + Duration::from_secs(second));
                times.fold(back, |each, now| each.with_health(&with_live(1), start, now))
            };
            assert!(watched_until(15).are_doubted(then + pause / 2));
            assert!(!watched_until(30).are_doubted(then + pause));
            assert!(back.want_vouching(then));
            back.set_report(report(1, 1, Some(then)));
            assert!(!back.are_doubted(then));
            assert!(!cluster.with_health(&with_live(live), start, then).are_doubted(then));
        }
    }

    #[test]
    fn a_number_that_the_user_gave_never_changes() {
        let (start, late) = (Instant::now(), Instant::now() + ABSENCE);
        let mut replicas =
            Replicas::new(&settings("redis+cluster://a?replicas=1"), report(2, 2, Some(late)));
        replicas = replicas.with_health(&with_live(3), start, start).with_health(
            &with_live(0),
            start,
            start,
        );
        assert!(!replicas.do_without_wait());
        assert_eq!(replicas.with_health(&with_live(0), late, late).needed(late), 1);
    }
}
