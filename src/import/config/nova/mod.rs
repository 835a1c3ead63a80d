//! OpenStack Nova's config and listings, lowered onto native placement rules.
//!
//! No part is lowered with knowledge of another. A flavor or a request makes rules under the names
//! of Nova's filters, and nova.conf switches off those that it does not enable. So the files can
//! be applied in any order or on different days, and a what-if can change any one of them.

mod aggregates;
mod amend;
mod conf;
mod filters;
mod flavors;
mod hosts;
mod image;
mod ini;
mod inventory;
mod listing;
mod pci;
mod query;
mod release;
mod request;
mod specs;
mod weighers;

use serde_json::Value;

pub use self::request::{GroupPolicy, Request, ServerGroup};
use self::{
    amend::{Known, Places},
    conf::Conf,
    listing::Listing,
    release::Release,
};
use crate::{
    Result,
    model::{Config, Name, config::Draft, placement::Requires},
};

/// Reads the Nova files of one `apply`, in order.
#[derive(Debug)]
pub(super) struct Reader {
    /// Each nova.conf is read on top of those before it, as Nova reads them.
    conf: Conf,
    places: Places,
}

/// Whether `text` is a nova.conf or the JSON of an `openstack` command.
pub(super) fn recognises(text: &str) -> bool {
    ini::recognises(text) || Listing::recognises(text)
}

impl Reader {
    /// With no `release`, the latest is assumed, and a note says so.
    pub fn new(release: Option<&str>) -> Result<Self> {
        let release = release.map(str::parse).transpose();
        Ok(Self {
            conf: Conf::new(release.map_err(|error: crate::Error| error.at("--nova-release"))?),
            places: Places::default(),
        })
    }

    /// The entries of one file. It adds to the hosts that `earlier`, which only grows from one call
    /// to the next, or else `base` has.
    pub fn read(
        &mut self,
        source: &Name,
        text: &str,
        earlier: &Draft,
        base: &Config,
    ) -> Result<Draft> {
        if !Listing::is_json(text) {
            return self.conf.read(source, text);
        }
        let known = Known::new(&mut self.places, earlier, base);
        let draft = Listing::parse(text).and_then(|listing| match listing {
            Listing::Flavors(rows) => flavors::read(source, rows),
            Listing::Aggregates(rows) => aggregates::read(source, rows, self.conf.release),
            Listing::Hosts(rows) => hosts::read(source, rows, &known),
            Listing::Inventories(rows) => inventory::read(source, rows, &known),
            Listing::Empty => Ok(Draft::default()),
        });
        draft.map_err(|error| error.at(source))
    }
}

/// A condition written with `json!`.
fn requires(condition: Value) -> Requires {
    match condition {
        Value::Object(entries) => {
            entries.into_iter().map(|(key, value)| (key.into(), value)).collect()
        }
        _ => Requires::new(),
    }
}

const MIB: i64 = 1 << 20;
const GIB: i64 = 1 << 30;
