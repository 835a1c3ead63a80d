//! Users' own SQL.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Query;
use crate::{
    Result,
    audit::{At, Moment},
    engine::Clock,
    model::Span,
    store::{Bounds, Rows, Store},
};

/// How long a query may run unless it asks otherwise.
const TIMEOUT: Span = Span::from_secs(30);

/// One read-only statement.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sql {
    /// The statement.
    pub query: String,
    /// The end of the log as the query sees it. Absent: now.
    pub at: Option<At>,
    /// How long it may run. Absent: 30 seconds.
    pub timeout: Option<Span>,
    /// Gives only the first so many rows. Absent: all.
    pub limit: Option<usize>,
    /// How much memory the answer may take. Absent: 1 GiB.
    pub max_bytes: Option<usize>,
}

impl Query for Sql {
    const NAME: &str = "sql";
    type Answer = Rows;

    fn answer(self, store: &mut Store, clock: Clock) -> Result<Rows> {
        let moment = self.at.map(|at| Moment::resolve(Some(at), store, clock)).transpose()?;
        let most = Bounds::from(Duration::from(self.timeout.unwrap_or(TIMEOUT)));
        let bytes = self.max_bytes.unwrap_or(most.bytes);
        let bounds = Bounds { bytes, rows: self.limit.unwrap_or(most.rows), ..most };
        store.query_within(&self.query, moment.map(|moment| moment.seq), bounds)
    }
}

/// The views with their columns, and the cookbook. It is the same for every store.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Schema {}

/// What there is to ask, and examples of asking.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Guide {
    /// The `events` table, then each view.
    pub views: Vec<View>,
    /// Queries for common questions.
    pub cookbook: Vec<Recipe>,
}

/// A table or view.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct View {
    /// Its name.
    pub name: String,
    /// What one row is.
    pub description: String,
    /// In order.
    pub columns: Vec<Column>,
}

/// One column of a view.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// What it holds.
    pub description: String,
}

/// A query that answers a common question.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Recipe {
    /// The question.
    pub title: String,
    /// What to know about the answer. It may be empty.
    pub description: String,
    /// The statement.
    pub query: String,
}

/// The log's own table, described as the views describe themselves.
const EVENTS: &str = "
CREATE VIEW events ( -- The log itself: one row for each event.
  seq,     -- Its place, from 1 with no gaps.
  at,      -- When it happened; never earlier than the event before.
  kind,    -- What happened, such as demanded, granted, held, ended or waiting.
  origin,  -- request, decision, observed, or carried from before an exported window.
  actor,   -- Who caused it; for a decision, who ran the round.
  subject, -- The grant that it is about; else the demand, round or revision.
  demand,  -- For granted and claimed, the demand that was served.
  body     -- JSON: all the rest.
)";

impl Guide {
    /// Read from the comments on the views and from the manual, so that each is written once.
    pub fn built_in() -> Self {
        let definitions = [
            EVENTS,
            include_str!("../../migrations/0002_views.sql"),
            include_str!("../../migrations/0004_reservation_rules.sql"),
        ];
        let views = definitions.into_iter().flat_map(|text| text.split("\nCREATE VIEW ").skip(1));
        let views = views.filter_map(|view| {
            let mut lines =
                view.lines().map_while(|line| line.split_once("-- ")).map(|(name, description)| {
                    Column {
                        name: name.trim_matches([' ', ',', '(']).to_owned(),
                        description: description.to_owned(),
                    }
                });
            let Column { name, description } = lines.next()?;
            Some(View { name, description, columns: lines.collect() })
        });
        // A later migration's definition replaces the earlier one.
        let mut latest: Vec<View> = Vec::new();
        for view in views {
            latest.retain(|earlier| earlier.name != view.name);
            latest.push(view);
        }
        let recipes =
            include_str!("../../docs/sql.md").split("\n### ").skip(1).filter_map(|recipe| {
                let (title, rest) = recipe.split_once('\n')?;
                let (description, rest) = rest.split_once("```sql")?;
                let [title, description, query] = [title, description, rest.split_once("```")?.0]
                    .map(|text| text.trim().to_owned());
                Some(Recipe { title, description, query })
            });
        Self { views: latest, cookbook: recipes.collect() }
    }
}

impl Query for Schema {
    const NAME: &str = "schema";
    type Answer = Guide;

    fn answer(self, _: &mut Store, _: Clock) -> Result<Guide> {
        Ok(Guide::built_in())
    }
}
