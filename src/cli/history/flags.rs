//! The flags that say how to read a history, and what it ran on.

use std::path::PathBuf;

use chrono_tz::{TZ_VARIANTS, Tz};

use crate::{
    Error, Result,
    cli::{apply::ConfigFlags, words::pair},
    import::{
        config,
        history::{self, DateOrder, Options},
        text,
    },
    model::{Config, config::Draft},
};

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct HistoryFlags {
    /// The hosts, from scontrol show nodes, sinfo, condor_status or a table [default: inferred]
    #[arg(long, value_name = "FILE")]
    hosts: Vec<PathBuf>,
    /// Accounts and their shares, from sacctmgr show assoc -P
    #[arg(long, value_name = "FILE")]
    shares: Option<PathBuf>,
    /// Config files, over whatever the history itself implies
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    #[command(flatten)]
    settings: ConfigFlags,
    /// The zone of times that name none, such as Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// How to read dates that are in doubt: dmy, mdy, a spreadsheet's days, or seconds
    #[arg(long, value_name = "STYLE")]
    dates: Option<DateOrder>,
    /// The columns of a file with no header, in order
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    columns: Vec<String>,
    /// Which column holds a field, such as submit=QueuedOn or duration=Took:min
    #[arg(long, value_name = "FIELD=COLUMN", value_delimiter = ',', value_parser = pair)]
    map: Vec<(String, String)>,
    /// The same for --hosts, such as host=Box or memory=RAM:gib
    #[arg(long, value_name = "FIELD=COLUMN", value_delimiter = ',', value_parser = pair)]
    host_map: Vec<(String, String)>,
}

fn zone(name: &str) -> Result<Tz> {
    TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
        Error::bad_input(format!("--tz: `{name}` is not a zone, such as Europe/Berlin"))
            .suggest(name, TZ_VARIANTS.iter().map(|zone| zone.name()))
    })
}

impl HistoryFlags {
    /// An export is read back as it was, so config given with one would be silently dropped.
    pub fn refuse_for_export(&self) -> Result<()> {
        let files = self.config.iter().chain(&self.hosts).chain(&self.shares).count();
        if files + self.settings.set.len() > 0 {
            return Err(Error::bad_input(
                "an export holds its own config, and is read back unchanged",
            )
            .hint("import it as it is, then try other settings with `fairlog replay --set`"));
        }
        Ok(())
    }

    /// Adds the files that the flags name to `config`, and says how to read the history.
    pub(super) fn read(&self, mut config: Draft) -> Result<(Draft, Options)> {
        let none = Config::default();
        for path in &self.hosts {
            let options = Options { map: self.host_map.clone(), ..Options::default() };
            config.extend(history::read_hosts(&text::name(path), text::open(path)?, &options)?);
        }
        if let Some(path) = &self.shares {
            config.extend(history::read_shares(&text::name(path), text::open(path)?)?);
        }
        let files = ConfigFlags { set: Vec::new(), ..self.settings.clone() };
        files.extend(&mut config, &self.config, &none)?;
        // A setting may declare a group, which bears on the reading, or change an entry that only
        // the reading will give. `complete` reports those that are wrong either way.
        let mut site = config.clone();
        for assignment in &self.settings.set {
            _ = config::set(&mut site, &none, assignment);
        }
        let options = Options {
            zone: self.tz.as_deref().map(zone).transpose()?,
            dates: self.dates,
            columns: self.columns.iter().map(|name| name.trim().to_owned()).collect(),
            map: self.map.clone(),
            site: none.revised(&site.entries)?,
            fill: false,
        };
        Ok((config, options))
    }

    /// Adds what the history implied to `config`, and then each `--set`.
    pub(super) fn complete(&self, config: &mut Draft, implied: Draft) -> Result<()> {
        config.extend(implied);
        self.settings.extend(config, &[], &Config::default())
    }
}
