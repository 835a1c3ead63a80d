//! Whose table it is, and whether it has the columns to serve.

use super::{Field, Format, Layout, Purpose, column::plain};
use crate::{Error, Result};

pub fn of(columns: &[String]) -> Format {
    let has = |names: &[&str]| columns.iter().any(|column| names.contains(&plain(column).as_str()));
    // A table of someone's own making says `job_id`, and need not follow Slurm's rules.
    let has_job_id = columns.iter().any(|column| column.eq_ignore_ascii_case("JobID"));
    if has(&["qdate", "jobstartdate"]) {
        Format::Htcondor
    } else if has(&["runid", "runurl", "workflowname"]) && has(&["labels"]) && has(&["startedat"]) {
        Format::Github
    } else if has(&[
        "jobidraw",
        "reqtres",
        "alloctres",
        "alloccpus",
        "reqcpus",
        "ncpus",
        "nodelist",
    ]) || has_job_id && has(&["state"])
    {
        Format::Slurm
    } else {
        Format::Table
    }
}

/// Refuses a table that lacks what `purpose` needs, and notes what else it lacks. A table with no
/// times at all can still fill hosts.
pub fn check(
    format: Format,
    layout: &Layout,
    columns: &[String],
    purpose: Purpose,
    notes: &mut Vec<String>,
) -> Result<Purpose> {
    if ["RUN_TIME", "ST"].iter().all(|name| columns.iter().any(|column| column == name)) {
        let message = "condor_history's summary has no column for JobStartDate, and no year";
        return Err(Error::bad_input(message).hint(remedy(Format::Htcondor)));
    }
    let [submit, start, end, wait, duration] =
        [Field::Submit, Field::Start, Field::End, Field::Wait, Field::Duration]
            .map(|f| layout.has(f));
    let sizes = [Field::Cpu, Field::Memory, Field::Gpu, Field::Requested, Field::Allocated];
    let has_size = sizes.into_iter().any(|field| layout.has(field));
    let is_timeless = !(submit || start || end || duration);
    if purpose == Purpose::Fill || purpose == Purpose::Simulate && is_timeless && has_size {
        return Ok(Purpose::Fill);
    }
    let has_start = start || submit && wait || end && duration;
    let can_begin = has_start || purpose == Purpose::Simulate && submit && duration;
    // Records name only what they have, so there no end at all can mean that nothing has ended.
    let can_end = end || duration || matches!(format, Format::Htcondor | Format::Github);
    let [submit_name, start_name, end_name] = time_columns(format);
    if !can_begin || !can_end {
        let wanted = [(submit, submit_name), (can_begin, start_name), (can_end, end_name)];
        let missing: Vec<_> =
            wanted.iter().filter(|(has, _)| !has).map(|(_, name)| *name).collect();
        let shown = columns.iter().take(20).map(|name| name.escape_debug().to_string());
        let more = if columns.len() > 20 { ", ..." } else { "" };
        let message = format!(
            "it does not say when jobs ran: there is no column for {}; it has {}{more}",
            missing.join(" or "),
            shown.collect::<Vec<_>>().join(", "),
        );

        return Err(Error::bad_input(message).hint(remedy(format)));
    }
    if !submit {
        let remedy = remedy(format);
        notes.push(format!("there is no column for {submit_name}, so waits are unknown; {remedy}"));
    }
    if !has_size && format != Format::Github {
        notes.push("no column gives cores, memory or GPUs, so all jobs are of one size".into());
    }
    Ok(purpose)
}

fn time_columns(format: Format) -> [&'static str; 3] {
    match format {
        Format::Slurm => ["Submit", "Start", "End"],
        Format::Htcondor => ["QDate", "JobStartDate", "CompletionDate"],
        Format::Github => ["created_at", "started_at", "completed_at"],
        _ => ["submit", "start", "end"],
    }
}

fn remedy(format: Format) -> &'static str {
    match format {
        Format::Slurm => {
            "export with: sacct -aXDP -S now-30days -o JobID,User,Account,Partition,QOS,Submit,\
             Eligible,Start,End,State,Reason,Timelimit,NNodes,ReqTRES,AllocTRES,NodeList"
        }
        Format::Htcondor => "export with: condor_history -json",
        Format::Github => "export with: gh api --paginate repos/OWNER/REPO/actions/runs/RUN/jobs",
        _ => {
            "say which columns hold them, as in --map submit=COLUMN,start=COLUMN,end=COLUMN; \
             docs/history.md has each scheduler's export command"
        }
    }
}
