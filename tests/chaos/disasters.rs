//! The chaos runs in which servers lose data and the network splits, while new processes join.
//!
//! They stay within what the manual promises: no lease is longer than the pause, and some process
//! that knew the lost data can reach the server. Nothing else is left out.

use std::thread;
use std::time::Duration;

use tenure_testbed::{Host, Partition, RedisServer};

use crate::deployment::{Deployment, Topology};
use crate::run::{LOCKS, Load, Reach, Run, WORKERS, lock_name};
use crate::users::SECOND;

const NAMES: [&str; WORKERS] = ["worker-0", "worker-1", "worker-2", "worker-3"];

#[derive(Clone, Copy, Debug)]
enum Disaster {
    Loss(Loss),
    /// Half of the workers reach no server.
    CutOffWorkers,
    CutOffWorkersOneWay,
    LossWithCutOffWorkers,
    /// A primary and its replica are parted for long enough that it goes on alone.
    LateReplica,
    LossWithLateReplica,
    /// The primary goes on alone and dies, with half of the workers cut off.
    StaleReplicaPromoted,
    /// A minority of the servers and half of the workers are parted from the rest.
    Partition,
    PartitionOneWay,
    /// The same among the servers, while all workers reach both sides.
    PartitionOfServers,
    /// Half of the workers cannot reach one member of the quorum, and another loses its data.
    LossWithCutOffMember,
    RollingRestart,
}

#[derive(Clone, Copy, Debug)]
enum Loss {
    Flush,
    EmptyRestart,
    OldSnapshot,
}

const LOSSES: [Loss; 3] = [Loss::Flush, Loss::EmptyRestart, Loss::OldSnapshot];

#[test]
fn one_server() {
    run(Topology::Single, &[]);
}

#[test]
fn replicas() {
    run(Topology::Replicas, &[Disaster::LateReplica, Disaster::LossWithLateReplica]);
}

const OF_FAILOVERS: [Disaster; 6] = [
    Disaster::LateReplica,
    Disaster::LossWithLateReplica,
    Disaster::StaleReplicaPromoted,
    Disaster::Partition,
    Disaster::PartitionOneWay,
    Disaster::PartitionOfServers,
];

#[test]
fn sentinel() {
    run(Topology::Sentinel, &OF_FAILOVERS);
}

#[test]
fn cluster() {
    run(Topology::Cluster, &OF_FAILOVERS);
}

#[test]
fn quorum() {
    use Disaster::*;
    run(Topology::Quorum, &[Partition, PartitionOneWay, LossWithCutOffMember, RollingRestart]);
}

fn run(topology: Topology, particular: &[Disaster]) {
    use Disaster::*;
    // A forgotten grant shows as an overlap only if its lease outlasts a failover and the grace.
    let lease = match topology {
        Topology::Sentinel | Topology::Cluster => 6 * SECOND,
        _ => 4 * SECOND,
    };
    let load = Load { brisk_lease: SECOND, slow_lease: lease, rest: Duration::from_millis(150) };
    let deployment = Deployment::start(topology);
    let query = format!("loss_pause={lease:?}");
    let mut run = Run::start(load, |worker| deployment.urls(NAMES[worker], &query));

    let common = [CutOffWorkers, CutOffWorkersOneWay, LossWithCutOffWorkers];
    run.suffer(&[&LOSSES.map(Loss)[..], &common, particular].concat(), |run, disaster| {
        let primary = deployment.primary(&lock_name(run.rng.usize(..LOCKS)));
        let mut workers: [usize; WORKERS] = std::array::from_fn(|number| number);
        run.rng.shuffle(&mut workers);
        let halves = [&workers[..WORKERS / 2], &workers[WORKERS / 2..]];
        Scene { run, deployment: &deployment, primary, halves, lease }.strike(disaster);
        deployment.recover();
        Reach::Loss { pause: lease }
    });
    run.judge();
}

/// One disaster.
struct Scene<'a> {
    run: &'a mut Run,
    deployment: &'a Deployment,
    /// The server that it strikes.
    primary: &'a RedisServer,
    /// The workers that it strikes, and the others.
    halves: [&'a [usize]; 2],
    lease: Duration,
}

impl Scene<'_> {
    fn strike(&mut self, disaster: Disaster) {
        let (deployment, primary) = (self.deployment, self.primary);
        let any_loss = self.run.rng.choice(LOSSES).unwrap();
        let [victims, others] = self
            .halves
            .map(|half| half.iter().map(|&worker| Host::Client(NAMES[worker])).collect::<Vec<_>>());
        let servers = Host::servers(deployment.servers());
        let partner = || deployment.partner(primary);
        let part_partner = || deployment.part_from_partner(primary);
        match disaster {
            Disaster::Loss(loss) => self.lose(loss, |_| ()),
            Disaster::CutOffWorkers => self.endure(Partition::between(&victims, &servers)),
            Disaster::CutOffWorkersOneWay => {
                let partition = self.either_way(&victims, &servers);
                self.endure(partition);
            }
            Disaster::LossWithCutOffWorkers => {
                self.lose(any_loss, |_| Partition::between(&victims, &servers));
            }
            Disaster::LateReplica => self.endure(part_partner()),
            Disaster::LossWithLateReplica => self.lose(any_loss, |_| part_partner()),
            Disaster::StaleReplicaPromoted => {
                let (heir, parted) = (partner(), part_partner());
                // A replica is given up on after about 4 s.
                thread::sleep(4 * SECOND);
                self.run.let_pass(2 * SECOND);
                let cut_off = Partition::between(&victims, &servers);
                primary.kill();
                deployment.await_failover(heir);
                self.endure((parted, cut_off));
            }
            Disaster::Partition | Disaster::PartitionOneWay | Disaster::PartitionOfServers => {
                let (heir, [mut minority, mut majority]) = (partner(), deployment.sides(primary));
                if !matches!(disaster, Disaster::PartitionOfServers) {
                    minority.extend(victims);
                    majority.extend(others);
                }
                let partition = match disaster {
                    Disaster::PartitionOneWay => self.either_way(&minority, &majority),
                    _ => Partition::between(&minority, &majority),
                };
                self.add_newcomers(3 * SECOND);
                deployment.await_failover(heir);
                self.endure(partition);
            }
            Disaster::LossWithCutOffMember => self.lose(any_loss, |scene| {
                let partition = Partition::between(&victims, &[Host::Server(partner())]);
                thread::sleep(scene.lease / 2);
                scene.run.let_pass(scene.lease / 2);
                partition
            }),
            Disaster::RollingRestart => {
                for member in deployment.servers() {
                    member.restart();
                    self.run.let_pass(SECOND);
                }
                self.endure(());
            }
        }
    }

    /// Has the server lose its data during the fault that `beside` starts.
    fn lose<F>(&mut self, loss: Loss, beside: impl FnOnce(&mut Self) -> F) {
        let server = self.primary;
        let snapshot = matches!(loss, Loss::OldSnapshot).then(|| server.snapshot());
        if snapshot.is_some() {
            self.run.await_grants();
            self.run.let_pass(2 * SECOND);
        }
        let fault = beside(self);
        self.run.let_pass(SECOND / 2);
        match loss {
            Loss::Flush => server.run(&["FLUSHALL"]),
            Loss::EmptyRestart | Loss::OldSnapshot => {
                server.restart_as_primary(snapshot.as_deref())
            }
        }
        self.endure(fault);
    }

    /// Keeps a fault up while processes join, and until any lease from before it could have ended.
    fn endure<F>(&mut self, fault: F) {
        self.add_newcomers(SECOND);
        thread::sleep(self.lease / 2);
        self.run.let_pass(self.lease / 2);
        drop(fault);
    }

    /// Starts a process beside each half of the workers, within `time`.
    fn add_newcomers(&mut self, time: Duration) {
        for half in self.halves {
            self.run.let_pass(time / 2);
            self.run.add_newcomer(half[0]);
        }
    }

    fn either_way(&mut self, one: &[Host], other: &[Host]) -> Partition {
        let (senders, receivers) = if self.run.rng.bool() { (one, other) } else { (other, one) };
        Partition::one_way(senders, receivers)
    }
}
