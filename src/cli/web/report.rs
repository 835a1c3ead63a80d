//! `fairlog report`: asks what the page would ask, and writes both into one file.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    Code, Error, Result,
    api::{
        Query,
        groups::Groups,
        list::{Demands, Grants},
        placement::Explain,
        status::Status,
        timeline::{Lines, Timeline},
        why::{Fix, Starving, Why},
    },
    audit::{
        At,
        why::{Diagnosis, Subject},
    },
    cli::{Exit, output, session::Session},
    model::{Name, RoundId, named},
    store::{
        permissions::{PRIVATE_MODE, get_derived_mode},
        scratch,
    },
    web,
};

/// How many of the queues that waited longest get a page.
const QUEUES: usize = 5;

/// How many of the rounds that passed the main subject over get one.
const ROUNDS: usize = 5;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The file needs no server, and names the labels, groups, users and hosts of the whole pool. Examples:
  fairlog report f20 --out ticket-4711.html
  fairlog report --since 7d --out week.html")]
pub(in crate::cli) struct Args {
    /// The label, group, user or demand that it opens on [default: the overview]
    #[arg(value_name = "LABEL")]
    name: Option<Name>,
    /// The file to write, or - for standard output. Only an earlier report is replaced
    #[arg(long, value_name = "FILE", default_value = "fairlog-report.html")]
    out: PathBuf,
    /// The start of the window [default: that of the log]
    #[arg(long, value_name = "ROUND|TIME")]
    since: Option<At>,
    /// Leave out the cures, which take a replay each
    #[arg(long)]
    no_fix: bool,
}

impl Args {
    pub fn run(self, session: &mut Session) -> Result<Exit> {
        let is_piped = self.out == Path::new("-");
        if !is_piped {
            check_replaceable(&self.out)?;
        }
        // The log may grow meanwhile, and every answer must be of one moment.
        let at = match session.at {
            Some(at @ (At::Round(_) | At::Event(_))) => at,
            at => At::Time(session.ask(Status { at })?.at),
        };
        let mut report =
            Report { session, since: self.since, at, pages: Vec::new(), answers: Vec::new() };
        report.gather(self.name, !self.no_fix)?;
        let html = web::report(&json!({"pages": report.pages, "answers": report.answers}));
        // Users' text is only in its JSON, which reads these escapes back.
        let html = html.split('\n').map(output::printable).join("\n");
        if is_piped {
            return output::print(&html).map(|()| Exit::DONE);
        }
        // A server requires a token, so its data is not public.
        let mode =
            if session.remote.is_set() { PRIVATE_MODE } else { get_derived_mode(&session.db) };
        write_report(&self.out, &html, mode)?;
        let size = indicatif::DecimalBytes(html.len() as u64);
        session.note(format_args!("wrote {} ({size})", self.out.display()));
        Ok(Exit::DONE)
    }
}

/// Writes `html` to a new file with at most `mode`, and renames that to `path`. An earlier report
/// is not overwritten in place, since it may be more readable than the store is now.
fn write_report(path: &Path, html: &str, mut mode: u32) -> Result<()> {
    let describe_error =
        |error: std::io::Error| Error::new(Code::Storage, error).at(path.display());
    match fs::metadata(path) {
        Ok(old) if old.is_file() => mode &= old.mode() | PRIVATE_MODE,
        // A pipe or a device keeps no data.
        Ok(_) => return fs::write(path, html).map_err(describe_error),
        Err(_) => {}
    }
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let mut file = scratch::file_beside(&target, mode)?;
    file.write_all(html.as_bytes()).map_err(describe_error)?;
    file.persist(&target).map(drop).map_err(|error| describe_error(error.error))
}

/// A slip such as `--out fairlog.db` must not cost anyone a file.
fn check_replaceable(path: &Path) -> Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(1_024).read_to_end(&mut start));
    read.map_err(|fault| Error::new(Code::Storage, fault).at(path.display()))?;
    if start.is_empty() || web::is_report(&start) {
        return Ok(());
    }
    Err(Error::conflict(format!("{} exists, and is not a report", path.display()))
        .hint("name another file with --out"))
}

/// The page finds an answer by its query, so each is spelt here as its view under `web/page` does.
struct Report<'a> {
    session: &'a Session,
    since: Option<At>,
    at: At,
    /// It opens on the first.
    pages: Vec<Value>,
    answers: Vec<Value>,
}

impl Report<'_> {
    fn gather(&mut self, name: Option<Name>, fix: bool) -> Result<()> {
        let (since, at) = (self.since, Some(self.at));
        let asked = name
            .map(|name| self.session.ask(Why { name: Some(name), since, at, ..Why::default() }));
        let asked = asked.transpose()?;
        if let Some(why) = &asked {
            self.subject(&why.subject, Some(why), fix)?;
        }
        self.page("", "", None);
        self.page("groups", "", None);
        self.add::<Status>(json!({}))?;
        self.add::<Groups>(json!({}))?;
        self.add::<Timeline>(json!({"by": "label"}))?;
        self.add::<Timeline>(json!({"by": "group"}))?;
        let survey = self.add::<Starving>(json!({}))?;
        for (place, queue) in survey.queues.into_iter().take(QUEUES).enumerate() {
            let group = named(&queue.group).cloned();
            let subject = Subject { label: Some(queue.label), group, ..Subject::default() };
            self.subject(&subject, None, fix && place == 0 && asked.is_none())?;
        }
        Ok(())
    }

    fn subject(&mut self, subject: &Subject, known: Option<&Diagnosis>, fix: bool) -> Result<()> {
        let Subject { label, group, user, demand, .. } = subject;
        let (view, name) = match (demand, label, group) {
            (Some(id), ..) => ("demand", id.0.to_string().into()),
            (_, Some(label), _) => ("label", label.clone()),
            (_, _, Some(group)) => ("group", group.clone()),
            _ => ("user", user.clone().unwrap_or_default()),
        };
        if !self.page(view, &name, group.as_ref().filter(|_| view == "label")) {
            return Ok(());
        }
        let whose = demand.map_or_else(|| json!(subject), |id| json!({"name": id.to_string()}));
        let why = match known {
            Some(why) => self.keep::<Why>(whose.clone(), why.clone()),
            None => self.add::<Why>(whose.clone())?,
        };
        if fix && why.cause.is_some() {
            self.add::<Fix>(whose.clone())?;
        }
        for pass in why.passes.iter().take(if fix || known.is_some() { ROUNDS } else { 1 }) {
            self.round(pass.round)?;
        }
        if let Some(id) = demand {
            return self.add::<Lines>(json!({"demand": id, "limit": 100})).map(drop);
        }
        if let Some(keep) = group.as_ref().or(label.as_ref()) {
            let by = if group.is_some() { "group" } else { "label" };
            self.add::<Timeline>(json!({"by": by, "keep": keep}))?;
        }
        let mut listed = whose;
        listed["limit"] = json!(200);
        self.add::<Grants>(listed.clone())?;
        listed["state"] = json!("waiting");
        self.add::<Demands>(listed).map(drop)
    }

    fn round(&mut self, round: RoundId) -> Result<()> {
        if !self.page("round", &round.0.to_string(), None) {
            return Ok(());
        }
        self.add::<Status>(json!({"at": round.to_string()}))?;
        let lines = self.add::<Lines>(json!({"round": round, "limit": 100}))?;
        if let Some(grant) = lines.iter().find(|it| it.kind == "granted").and_then(|it| it.grant) {
            self.page("grant", &grant.0.to_string(), None);
            self.add::<Explain>(json!({"subject": grant.to_string(), "limit": 8}))?;
            self.add::<Lines>(json!({"grant": grant, "limit": 100}))?;
        }
        Ok(())
    }

    /// Whether the page is new.
    fn page(&mut self, view: &str, name: &str, group: Option<&Name>) -> bool {
        let page = json!({"view": view, "name": name, "group": group});
        let is_new = !self.pages.contains(&page);
        self.pages.extend(is_new.then_some(page));
        is_new
    }

    /// Asks `query` about the report's window and moment.
    fn add<Q: Query>(&mut self, query: Value) -> Result<Q::Answer> {
        let mut asked = query.clone();
        if asked["at"].is_null() {
            asked["at"] = json!(self.at);
        }
        if [Why::NAME, Fix::NAME, Starving::NAME, Timeline::NAME].contains(&Q::NAME) {
            asked["since"] = json!(self.since);
        }
        let asked: Q = serde_json::from_value(asked).map_err(Error::internal)?;
        Ok(self.keep::<Q>(query, self.session.ask(asked)?))
    }

    fn keep<Q: Query>(&mut self, query: Value, answer: Q::Answer) -> Q::Answer {
        self.answers.push(json!({"name": Q::NAME, "query": query, "answer": answer}));
        answer
    }
}
