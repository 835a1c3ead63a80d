//! Slurm's accounts and their shares, from `sacctmgr show assoc -P` or `sshare -P`.

use std::{collections::BTreeMap, io::Read};

use smol_str::format_smolstr;

use crate::{
    Error, Result,
    import::history::{
        Options, cell,
        column::plain,
        table::{Row, Source, Table, at_line},
    },
    model::{
        Group, Name, Order,
        config::{Draft, Section},
    },
};

const EXPORT: &str = "export with: sacctmgr -P show assoc format=Account,ParentName,User,Share";
const ROOT: &str = "root";
/// The most accounts that may stand above one.
const DEPTH: usize = 64;

struct Account {
    parent: Name,
    /// Absent: its use counts as its parent's.
    shares: Option<u32>,
}

/// Reads accounts as groups, each with its fraction of its parent, under the order `fair-share`.
pub fn read_shares(name: &str, text: impl Read) -> Result<Draft> {
    let read = || {
        let table = Table::open(Source::new(text)?, &Options::default())?;
        groups(&accounts(table)?, &name.into())
    };
    read().map_err(|error| error.at(name))
}

/// An account as the last part of a group's name, where a dot would start another level.
pub fn leaf(account: &str) -> Name {
    smol_str::StrExt::replace_smolstr(account, ".", "_")
}

fn accounts(mut table: Table<'_>) -> Result<BTreeMap<Name, Account>> {
    let find =
        |names: &[&str]| table.columns.iter().position(|name| names.contains(&&*plain(name)));
    let (user, parent) = (find(&["user"]), find(&["parentname", "parname"]));
    let (Some(account), Some(shares)) =
        (find(&["account"]), find(&["share", "rawshares", "shares"]).or(find(&["fairshare"])))
    else {
        return Err(Error::bad_input("it needs the columns Account and Share").hint(EXPORT));
    };
    let (mut accounts, mut row) = (BTreeMap::new(), Row::default());
    // Without a column of parents, `tree` and `sshare` show them by indenting.
    let mut above: Vec<(usize, Name)> = Vec::new();
    while table.next(&mut row)? {
        let mut add = || {
            let cell = |column: Option<usize>| column.map_or(Ok(""), |column| row.cell(column));
            row.flaw.iter().try_for_each(|flaw| Err(Error::bad_input(flaw)))?;
            let name = leaf(row.cell(account)?);
            // Slurm keeps the names of accounts in lower case.
            let is_total = row.is_total() && name.starts_with('T');
            if !cell(user)?.is_empty() || name.eq_ignore_ascii_case(ROOT) || is_total {
                return Ok(());
            }
            above.retain(|(indent, _)| *indent < row.indent(account));
            let parent = match cell(parent)? {
                "" => above.last().map_or(ROOT.into(), |(_, name)| name.clone()),
                parent => leaf(parent),
            };
            above.push((row.indent(account), name.clone()));
            let shares = match row.cell(shares)? {
                "parent" => None,
                "" => Some(1),
                text => Some(cell::whole(text)?),
            };
            accounts.insert(name, Account { parent, shares });
            Ok(())
        };
        add().map_err(|error| at_line(error, row.line))?;
    }
    if accounts.is_empty() {
        return Err(Error::bad_input("it lists no accounts").hint(EXPORT));
    }
    Ok(accounts)
}

fn groups(accounts: &BTreeMap<Name, Account>, source: &Name) -> Result<Draft> {
    let mut ancestors = BTreeMap::new();
    let mut totals = BTreeMap::<Vec<&str>, u64>::new();
    for (name, account) in accounts {
        let up = |(_, account): &(&Name, &Account)| accounts.get_key_value(&account.parent);
        let line: Vec<_> =
            std::iter::successors(up(&(name, account)), up).take(DEPTH + 1).collect();
        if line.len() > DEPTH {
            let message = format!("the parents of `{name}` form a loop, or are more than {DEPTH}");
            return Err(Error::bad_input(message));
        }
        // Accounts under one that has no shares of its own compete with that one's siblings.
        let line = line.iter().rev().filter(|(_, account)| account.shares.is_some());
        let line: Vec<&str> = line.map(|(name, _)| name.as_str()).collect();
        *totals.entry(line.clone()).or_default() += u64::from(account.shares.unwrap_or(0));
        ancestors.insert(name, line);
    }
    let mut draft = Draft::default();
    for (name, line) in ancestors {
        let shares = accounts[name].shares.filter(|shares| *shares > 0);
        let share = shares.map(|shares| f64::from(shares) / totals[&line] as f64);
        let name = if line.is_empty() {
            name.clone()
        } else {
            format_smolstr!("{}.{name}", line.join("."))
        };
        draft.group(&Group { name, share, ..Group::default() }, source);
    }
    draft.entry(Section::Policy, "order", &Order::FairShare, source);
    draft
        .notes
        .push(format!("{source}: only accounts' shares are read, not users' shares or limits"));
    Ok(draft)
}
