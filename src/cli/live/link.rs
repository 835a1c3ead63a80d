//! Following a demand, on the store itself or through a server.

use std::time::{Duration, Instant};

use reqwest::Method;

use super::client::Client;
use crate::{
    Code, Error, Result,
    api::{
        Action, DemandReceipt,
        list::DemandState,
        live::{Standing, Timer},
    },
    cli::session::{Session, WriteFlags},
    driver::witness,
    engine::Engine,
    model::{DemandId, Span},
};

/// How often to look at the store.
pub(super) const POLL: Duration = Duration::from_millis(100);

/// How often to look for holders that have died.
const SWEEP: Duration = Duration::from_secs(1);

/// The longest that a server is asked to wait, which is less than proxies put up with.
pub(super) const LONG_POLL: Duration = Duration::from_secs(20);

/// How much later than that its answer may come.
const SLACK: Duration = Duration::from_secs(10);

pub(super) enum Link {
    /// With no server, whoever waits keeps the store's time.
    Store {
        engine: Box<Engine>,
        timer: Timer,
        next_sweep: Instant,
    },
    Server {
        client: Box<Client>,
        renews: bool,
    },
}

impl Link {
    pub fn open(session: &Session, renews: bool) -> Result<Self> {
        Ok(match session.remote.connect()? {
            Some(client) => Self::Server { client: Box::new(client), renews },
            None => Self::Store {
                engine: Box::new(Engine::open(&session.db, session.clock)?),
                timer: Timer::default(),
                next_sweep: Instant::now() + SWEEP,
            },
        })
    }

    /// How a demand stands. Given the `version` last seen, it first waits for a change, though
    /// never for longer than `wait` and perhaps for much less.
    pub fn next(&mut self, id: DemandId, version: Option<u32>, wait: Duration) -> Result<Standing> {
        let wait = if version.is_some() { wait.min(LONG_POLL) } else { Duration::ZERO };
        match self {
            Self::Store { engine, timer, next_sweep } => {
                std::thread::sleep(wait.min(POLL));
                let mut lapsed = Vec::new();
                if Instant::now() >= *next_sweep {
                    *next_sweep = Instant::now() + SWEEP;
                    let (state, store, _) = engine.present()?;
                    lapsed = witness::lapsed(store.path(), state);
                }
                timer.tend(engine, lapsed)?;
                let (state, store, now) = engine.present()?;
                Standing::of(id, state, store, now)
            }
            Self::Server { client, renews } => {
                let mut parameters = vec![("wait", wait.as_secs_f64().to_string())];
                parameters.extend(version.map(|version| ("version", version.to_string())));
                let id = id.0.to_string();
                let request = match renews {
                    true => {
                        client.request_with(Method::POST, &["demands", &id, "renew"], &parameters)
                    }
                    false => client.request_with(Method::GET, &["demands", &id], &parameters),
                };
                let start = Instant::now();
                let standing: Standing = client.send(request.timeout(wait + SLACK))?;
                // A server at its long poll limit responds to a renewal without waiting.
                if version == Some(standing.version) {
                    std::thread::sleep(wait.min(POLL).saturating_sub(start.elapsed()));
                }
                Ok(standing)
            }
        }
    }
}

/// Whether the same request may succeed later, as after an outage.
pub(super) fn may_pass(error: &Error) -> bool {
    matches!(error.code, Code::Busy | Code::Storage | Code::Internal)
}

/// Tells the operator why a demand waits, each time that changes.
#[derive(Default)]
pub(super) struct Commentary(Option<String>);

impl Commentary {
    pub fn say(&mut self, session: &Session, text: String) {
        if self.0.as_ref() != Some(&text) {
            session.note(format_args!("fairlog: {text}"));
            self.0 = Some(text);
        }
    }

    pub fn waits(&mut self, session: &Session, demand: &DemandReceipt) {
        let id = demand.id.to_string();
        let cause = demand.cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        let why = session.screen().command(["why", &id]);
        self.say(session, format!("{id} waits{cause}; see `{why}`"));
    }

    pub fn has_spoken(&self) -> bool {
        self.0.is_some()
    }
}

pub(super) fn timed_out(id: DemandId, timeout: Span) -> Error {
    Error::new(Code::TimedOut, format!("{id} was not served within {timeout}, and is withdrawn"))
}

pub(super) fn ended_unserved(demand: &DemandReceipt) -> Error {
    let id = demand.id;
    let error = Error::not_found(match (&demand.refusal, demand.state) {
        (Some(refusal), _) => format!("{id} rejected: {refusal}"),
        (_, DemandState::Cancelled) => format!("{id} was cancelled"),
        _ => format!("{id} has lost its grants"),
    });
    Error { hint: demand.hint.clone(), ..error }
}

/// `demand --wait`: brings `demands` up to date once each is served. If one is not, all are
/// withdrawn, since a script that is told so will release nothing.
pub(in crate::cli) fn wait_for(
    session: &Session,
    demands: &mut [DemandReceipt],
    timeout: Option<Span>,
) -> Result<()> {
    let (start, mut link) = (Instant::now(), Link::open(session, false)?);
    let left =
        || timeout.map_or(Duration::MAX, |it| Duration::from(it).saturating_sub(start.elapsed()));
    let mut commentary = Commentary::default();
    let served = demands.iter_mut().try_for_each(|demand| {
        let mut version = None;
        loop {
            match link.next(demand.id, version, left()) {
                Ok(standing) => {
                    (version, *demand) = (Some(standing.version), standing.demand);
                    match demand.state {
                        DemandState::Granted if demand.is_settled() => return Ok(()),
                        DemandState::Granted | DemandState::Waiting => {
                            commentary.waits(session, demand);
                        }
                        _ => return Err(ended_unserved(demand)),
                    }
                }
                Err(error) if may_pass(&error) => {
                    commentary.say(session, format!("{error}; still waiting"));
                    std::thread::sleep(left().min(SWEEP));
                }
                Err(error) => return Err(error),
            }
            if let Some(timeout) = timeout.filter(|_| left().is_zero()) {
                return Err(timed_out(demand.id, timeout));
            }
        }
    });
    for demand in demands.iter().filter(|_| served.is_err()) {
        let finish = Action::Finish {
            demand: demand.id,
            failed: false,
            hold: false,
            hold_duration: None,
            reason: None,
        };
        let withdrawn = session.write(finish, WriteFlags::default());
        withdrawn.map_err(|error| error.at(format_args!("{} is not withdrawn", demand.id)))?;
    }
    served
}
