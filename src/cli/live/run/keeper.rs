//! The process that asks, waits, starts the command, watches over it and gives back.

use std::{
    io,
    os::unix::process::CommandExt,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{Receiver, Sender, channel},
    },
    time::{Duration, Instant},
};

use nix::{sys::signal::Signal, unistd::Pid};

use super::{
    Args,
    front::{Line, Relayed, exit_by},
    host::{Hosts, LocalGpus},
};
use crate::{
    Error, Result,
    api::{Action, GrantReceipt, config::InForce, list::DemandState, live::Standing},
    cli::{
        Exit,
        live::link::{self, Commentary, LONG_POLL, Link, POLL},
        session::{Session, WriteFlags},
    },
    driver::{
        devices::DeviceLocks,
        environment, lock, tree,
        witness::{self, Holder, Witness},
    },
    model::{Demand, DemandId, GrantState, Name, Span},
    store::create_lock_directory,
};

/// The exit status when the grant was lost, which is also that of `timeout`.
const LOST: Exit = Exit(124);

/// The pause before asking again of a server that did not answer.
const RETRY: Duration = Duration::from_millis(500);

/// What the keeper's other threads tell it.
enum Notice {
    Signal(Relayed),
    FrontDied,
    Standing(Box<Standing>),
    Trouble(DemandId, Error),
    Exited(Exit),
}

/// How a demand's story ends.
struct End {
    exit: Exit,
    failed: bool,
    reason: Option<Name>,
}

impl End {
    fn of(exit: Exit, reason: &str) -> Self {
        Self { exit, failed: false, reason: Some(reason.into()) }
    }

    fn killed() -> Self {
        Self::of(exit_by(Signal::SIGKILL), "`fairlog run` was killed")
    }
}

pub(super) struct Keeper<'a> {
    args: &'a Args,
    session: &'a Session,
    line: Line,
    demand: Demand,
    hosts: Hosts,
    holder: Holder,
    witness: Option<Witness>,
    post: Sender<Notice>,
    inbox: Receiver<Notice>,
    commentary: Commentary,
    start: Instant,
}

impl<'a> Keeper<'a> {
    pub fn new(args: &'a Args, session: &'a Session, line: Line) -> Result<Self> {
        let (post, inbox) = channel();
        let (signals, relay) = (line.signals()?, post.clone());
        std::thread::spawn(move || {
            signals.map(Notice::Signal).chain([Notice::FrontDied]).try_for_each(|it| relay.send(it))
        });
        let is_local = !session.remote.is_set();
        let machine = args.get_machine_name();
        let mut demand = args.wants.demand(args.label.clone(), session)?;
        demand.lease = Some(args.lease);
        if demand.count() > 1 {
            (demand.gang, demand.together) =
                (true, demand.together.or(Some(Box::new("host".into()))));
        }
        let hosts = read_hosts(args, session)?;
        let is_told = args.any_host || demand.needs.as_ref().is_some_and(|it| !it.hosts.is_empty());
        if !is_told && let Some(host) = hosts.find_required_host(&demand)? {
            Arc::make_mut(demand.needs.get_or_insert_default()).hosts.push(host);
        }
        // This reports an unusable GPU config before the wait instead of after it.
        if demand.needs.iter().flat_map(|needs| &needs.hosts).any(|host| hosts.is_local(host)) {
            hosts.check_local_gpus(&demand)?;
        }
        let witness = is_local.then(|| Witness::new(&create_lock_directory(&session.db)?));
        let witness = witness.transpose()?;
        let holder = witness.as_ref().map_or(Holder::Remote(machine), |it| Holder::Local(it.id));
        let (commentary, start) = (Commentary::default(), Instant::now());
        Ok(Self {
            args,
            session,
            line,
            demand,
            hosts,
            holder,
            witness,
            post,
            inbox,
            commentary,
            start,
        })
    }

    pub fn run(mut self) -> Result<Exit> {
        loop {
            let demand = Demand { key: Some(Box::new(self.holder.key())), ..self.demand.clone() };
            let receipt =
                self.session.write(Action::Demand(vec![demand]), WriteFlags::default())?;
            let id = receipt.demands[0].id;
            self.line.entrust(Some(id));
            let is_over = Arc::new(AtomicBool::new(false));
            let follower = self.follow(id, Arc::clone(&is_over));
            let end = self.attend(id);
            self.finish(id, end.as_ref().ok().and_then(Option::as_ref));
            self.line.entrust(None);
            is_over.store(true, Relaxed);
            if !self.session.remote.is_set() {
                // The last to close a store tidies away SQLite's other files.
                _ = follower.join();
            }
            match end? {
                Some(end) => return Ok(end.exit),
                None => self.say(format!("{id} lapsed while it waited; asking again")),
            }
        }
    }

    /// Renews the lease and reports each change, on a thread that nothing else holds up.
    fn follow(&self, id: DemandId, is_over: Arc<AtomicBool>) -> std::thread::JoinHandle<()> {
        let (session, post) = (self.session.clone(), self.post.clone());
        std::thread::spawn(move || {
            let (mut link, mut version) = (Link::open(&session, true), None);
            while !is_over.load(Relaxed) {
                let next = link.as_mut().map_err(|error| error.clone());
                match next.and_then(|link| link.next(id, version, LONG_POLL)) {
                    Ok(standing) if version == Some(standing.version) => {}
                    Ok(standing) => {
                        version = Some(standing.version);
                        _ = post.send(Notice::Standing(Box::new(standing)));
                    }
                    Err(error) => {
                        version = None;
                        _ = post.send(Notice::Trouble(id, error));
                        std::thread::sleep(RETRY);
                        // The token's file may have been given a new one.
                        link = Link::open(&session, true).or(link);
                    }
                }
            }
        })
    }

    /// The next notice that is not about an earlier demand, unless none comes in `wait`.
    fn notice(&self, id: DemandId, wait: Duration) -> Option<Notice> {
        self.inbox.recv_timeout(wait).ok().filter(|notice| match notice {
            Notice::Standing(standing) => standing.demand.id == id,
            Notice::Trouble(about, _) => *about == id,
            _ => true,
        })
    }

    /// Waits for the grants and runs the command. Absent: the lease lapsed before it could start.
    fn attend(&mut self, id: DemandId) -> Result<Option<End>> {
        let (mut latest, mut has_heard) = (None, false);
        loop {
            match self.notice(id, POLL) {
                Some(Notice::Signal(Relayed {
                    signal: Signal::SIGUSR1 | Signal::SIGUSR2, ..
                })) => {}
                Some(Notice::Signal(it)) => {
                    return Ok(Some(End::of(exit_by(it.signal), "interrupted")));
                }
                Some(Notice::FrontDied) => return Ok(Some(End::killed())),
                Some(Notice::Trouble(_, error)) if !link::may_pass(&error) => return Err(error),
                Some(Notice::Trouble(_, error)) => {
                    (latest, has_heard) = (None, true);
                    self.say(format!("{error}; still waiting"));
                }
                Some(Notice::Standing(standing)) if standing.lapsed => return Ok(None),
                Some(Notice::Standing(standing)) => (latest, has_heard) = (Some(standing), true),
                Some(Notice::Exited(_)) | None => {}
            }
            if let Some(standing) = &latest
                && let Some(grants) = self.usable(standing)?
            {
                let folder = lock::make_machine_folder(&self.args.locks, standing.store)?;
                witness::end_orphans(&folder);
                if self.witness.is_none() {
                    self.witness = Some(Witness::new(&folder)?);
                }
                let gpus = match self.resolve_gpus(&grants) {
                    Err(error) if link::may_pass(&error) => {
                        self.say(format!("{error}; still waiting"));
                        continue;
                    }
                    gpus => gpus?,
                };
                match DeviceLocks::take(&self.args.locks, standing.store, &grants, &gpus.ids)? {
                    Ok(_locks) => return Ok(Some(self.use_grants(id, &grants, &gpus))),
                    Err(device) => self.say(format!("an earlier command is still on {device}")),
                }
            }
            let is_late = |timeout: &Span| has_heard && self.start.elapsed() >= (*timeout).into();
            if let Some(timeout) = self.args.timeout.filter(is_late) {
                return Err(link::timed_out(id, timeout));
            }
        }
    }

    /// Reads the config again if `grants` have GPUs, since it may have changed during the wait.
    fn resolve_gpus(&mut self, grants: &[GrantReceipt]) -> Result<LocalGpus> {
        let mut assignments = grants.iter().flat_map(|grant| &grant.assignment);
        if assignments.any(|assignment| assignment.gpus().next().is_some()) {
            self.hosts = read_hosts(self.args, self.session)?;
        }
        self.hosts.resolve_gpus(&self.demand, grants)
    }

    /// The grants, once all of them can be used.
    fn usable(&mut self, Standing { demand, .. }: &Standing) -> Result<Option<Vec<GrantReceipt>>> {
        let in_state = |state| demand.grants.iter().filter(move |grant| grant.state == state);
        // What was preempted before the command began has nothing to stop.
        let unused = in_state(GrantState::Ending).filter(|grant| grant.until.is_some());
        let grants: Vec<_> = unused.map(|grant| grant.id).collect();
        if !grants.is_empty() {
            let release = Action::Release { grants, failed: false, reason: None };
            _ = self.session.write(release, WriteFlags::default());
        }
        if !demand.is_settled() {
            if !self.args.quiet {
                self.commentary.waits(self.session, demand);
            }
            return Ok(None);
        }
        let grants: Vec<_> = in_state(GrantState::InUse).cloned().collect();
        if demand.state != DemandState::Granted || grants.len() as u64 != self.demand.count() {
            return Err(link::ended_unserved(demand));
        }
        Ok(Some(grants))
    }

    /// Returns only when the command and all that it started have ended.
    fn use_grants(&mut self, id: DemandId, grants: &[GrantReceipt], gpus: &LocalGpus) -> End {
        if self.commentary.has_spoken() {
            self.say(format!("{id} granted on {}", grants[0].host));
        }
        if let Some(host) = &gpus.remote_host {
            self.session.note(format_args!(
                "fairlog: the GPUs granted on {host} are not exposed to the command; if this machine is {host}, give --machine {host}"
            ));
        }
        let end = match self.spawn(id, grants, gpus) {
            Ok(command) => self.supervise(id, grants, command),
            Err(fault) => {
                let program = self.args.command[0].display();
                self.session.note(format_args!("error: cannot run {program}: {fault}"));
                let exit = Exit(if fault.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
                End::of(exit, "its command could not start")
            }
        };
        tree::end_descendants(&[]);
        end
    }

    fn spawn(&self, id: DemandId, grants: &[GrantReceipt], gpus: &LocalGpus) -> io::Result<Pid> {
        let mut command = Command::new(&self.args.command[0]);
        command.args(&self.args.command[1..]).process_group(self.line.group.as_raw());
        command.envs(environment(grants)).env("FAIRLOG_DEMAND", id.to_string());
        command.envs(gpus.environment.iter().cloned());
        command.envs(self.witness.iter().map(|it| (witness::MARK, it.id.to_string())));
        let post = self.post.clone();
        tree::spawn(command, move |status| _ = post.send(Notice::Exited(Exit(status))))
    }

    fn supervise(&mut self, id: DemandId, grants: &[GrantReceipt], command: Pid) -> End {
        let (mut end, mut kill_at) = (None, None);
        let (mut has_exited, mut is_cut_off) = (false, false);
        loop {
            let wait = if kill_at.is_some() { POLL / 4 } else { LONG_POLL };
            let mut grace = None;
            match self.notice(id, wait) {
                Some(Notice::Signal(it)) if !it.typed && !has_exited => {
                    tree::signal([command], it.signal);
                }
                Some(Notice::FrontDied) => {
                    tree::signal((!has_exited).then_some(command), Signal::SIGKILL);
                    return end.unwrap_or_else(End::killed);
                }
                Some(Notice::Trouble(_, error)) if !is_cut_off => {
                    is_cut_off = true;
                    self.say(format!("{error}; the command goes on"));
                }
                Some(Notice::Standing(standing)) if end.is_none() => {
                    if std::mem::take(&mut is_cut_off) {
                        self.say("in touch again".to_owned());
                    }
                    if let Some((why, left)) = loss(&standing, grants) {
                        self.session.note(format_args!("fairlog: {why}; stopping the command"));
                        (end, grace) = (Some(End::of(LOST, &why)), Some(left));
                    }
                }
                Some(Notice::Exited(exit)) => {
                    has_exited = true;
                    if end.is_none() {
                        let failed = exit != Exit::DONE;
                        let reason = failed.then(|| format!("exit status {}", exit.0).into());
                        (end, grace) = (Some(End { exit, failed, reason }), Some(Span::ZERO));
                    }
                }
                _ => {}
            }
            if let Some(grace) = grace {
                kill_at = Some((Instant::now(), grace.max(self.args.kill_after)));
                let mut all = tree::descendants(&[]);
                all.extend((!has_exited && !all.contains(&command)).then_some(command));
                tree::signal(all, Signal::SIGTERM);
            }
            let is_late = kill_at.is_some_and(|(since, grace)| since.elapsed() >= grace.into());
            if is_late || has_exited && tree::descendants(&[]).is_empty() {
                tree::signal((!has_exited).then_some(command), Signal::SIGKILL);
                return end.unwrap_or_else(End::killed);
            }
        }
    }

    /// Gives everything back. If that cannot be done within a lease, the lease does it.
    fn finish(&mut self, demand: DemandId, end: Option<&End>) {
        let (failed, reason) = end.map_or((false, None), |end| (end.failed, end.reason.clone()));
        let hold = failed && self.args.hold_on_failure;
        let finish = Action::Finish { demand, failed, hold, hold_duration: None, reason };
        let start = Instant::now();
        let error = loop {
            match self.session.write(finish.clone(), WriteFlags::default()) {
                Ok(receipt) => {
                    let held = receipt.events.iter().filter(|it| it.event.kind() == "held");
                    for grant in held.filter_map(|record| record.event.grant()) {
                        let release =
                            self.session.screen().command(["release", &grant.to_string()]);
                        self.session
                            .note(format_args!("fairlog: {grant} is held until `{release}`"));
                    }
                    return;
                }
                Err(error) => {
                    let is_worth_waiting = link::may_pass(&error)
                        && end.is_some()
                        && start.elapsed() < self.args.lease.into();
                    self.say(format!("{demand} cannot be given back yet: {error}"));
                    let is_signalled =
                        || matches!(self.notice(demand, RETRY), Some(Notice::Signal(_)));
                    if !is_worth_waiting || is_signalled() {
                        break error;
                    }
                }
            }
        };
        self.session.note(format_args!("fairlog: {demand} is left to its lease: {error}"));
    }

    fn say(&mut self, text: String) {
        if !self.args.quiet {
            self.commentary.say(self.session, text);
        }
    }
}

fn read_hosts(args: &Args, session: &Session) -> Result<Hosts> {
    let config = session.ask(InForce::default())?.config()?;
    Ok(Hosts::new(config, args.get_machine_name(), !session.remote.is_set()))
}

/// If a grant is no longer the command's: why, and how long the command has to stop.
fn loss(standing: &Standing, grants: &[GrantReceipt]) -> Option<(String, Span)> {
    grants.iter().find_map(|GrantReceipt { id, .. }| {
        match standing.demand.grants.iter().find(|grant| grant.id == *id) {
            Some(grant) if grant.state != GrantState::Ending => None,
            Some(grant) => {
                let why = grant.reason.as_deref().unwrap_or("it was released");
                let left = grant.until.map_or(Span::ZERO, |until| until - standing.at);
                Some((format!("{id} is ending: {why}"), left))
            }
            None if standing.lapsed => Some((format!("the lease of {id} ran out"), Span::ZERO)),
            None => Some((format!("{id} has ended"), Span::ZERO)),
        }
    })
}
