//! Seeded configs and workloads.

use std::fmt::Write;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub fn random() -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(1_308_407)
}

/// Hosts of 64 cores, labels of 1 to 8 cores, and groups whose shares fall from first to last.
pub fn pool(hosts: usize, labels: usize, groups: usize) -> String {
    let mut text = format!(
        "hosts: [{{name: node, count: {hosts}, capacity: {{cpu: 64, memory: 256Gi, disk: 4Ti}}}}]\nlabels:\n"
    );
    for label in 0..labels {
        let (cpu, memory) = (1 + label % 8, 2 + label % 5 * 4);
        writeln!(
            text,
            "  - {{name: l{label}, resources: {{cpu: {cpu}, memory: {memory}Gi, disk: 40Gi}}}}"
        )
        .unwrap();
    }
    text += if groups > 0 { "groups:\n" } else { "" };
    for group in 0..groups {
        let share = (2 * (groups - group)) as f64 / (groups * (groups + 1)) as f64;
        writeln!(text, "  - {{name: g{group}, share: {share:.9}}}").unwrap();
    }
    text
}

/// How many different sizes demands have.
#[derive(Clone, Copy)]
pub enum Sizes {
    /// Each has its label's.
    OfLabels,
    Some(usize),
    AllDifferent,
}

/// Single units by 50 users, all asked for at once.
pub fn backlog(demands: usize, labels: usize, groups: usize, sizes: Sizes) -> String {
    let mut random = random();
    let size = |random: &mut ChaCha8Rng| {
        format!("{}m,{}Mi", random.random_range(500..8_000), random.random_range(1_024..24_576))
    };
    let menu: Vec<String> = (0..if let Sizes::Some(count) = sizes { count } else { 0 })
        .map(|_| size(&mut random))
        .collect();
    let mut text = "label,group,user,cpu,memory\n".to_owned();
    for _ in 0..demands {
        let size = match sizes {
            Sizes::OfLabels => ",".to_owned(),
            Sizes::Some(count) => menu[random.random_range(0..count)].clone(),
            Sizes::AllDifferent => size(&mut random),
        };
        let (label, group) =
            (random.random_range(0..labels), random.random_range(0..groups.max(1)));
        writeln!(text, "l{label},g{group},u{},{size}", group * 10 + random.random_range(0..10))
            .unwrap();
    }
    text
}

/// Jobs that arrive `per_second` and run for ten minutes on average. The last `endless` never end.
pub fn stream(
    jobs: usize,
    per_second: f64,
    labels: usize,
    groups: usize,
    endless: usize,
) -> String {
    let mut random = random();
    let mut text = "at,label,group,user,duration,limit\n".to_owned();
    for job in 0..jobs {
        let (label, group) =
            (random.random_range(0..labels), random.random_range(0..groups.max(1)));
        let seconds = random.random_range(1..1_200);
        let lengths = if job + endless < jobs {
            format!("{seconds},{}", seconds + random.random_range(1..1_200))
        } else {
            ",".to_owned()
        };
        let at = (job as f64 / per_second) as u64;
        writeln!(
            text,
            "{at},l{label},g{group},u{},{lengths}",
            group * 10 + random.random_range(0..10)
        )
        .unwrap();
    }
    text
}

/// A trace in the Standard Workload Format for one machine of 100 processors, about 75% busy.
pub fn swf(jobs: usize) -> String {
    let mut random = random();
    let (mut text, mut at) = ("; MaxProcs: 100\n".to_owned(), 0);
    for job in 1..=jobs {
        at += random.random_range(0..1_750);
        let (processors, seconds) = (1 << random.random_range(0..7), random.random_range(1..7_200));
        let (limit, user) = (seconds * random.random_range(1..4), random.random_range(1..200));
        writeln!(text, "{job} {at} 0 {seconds} {processors} -1 -1 {processors} {limit} -1 1 {user} -1 -1 -1 -1 -1 -1").unwrap();
    }
    text
}

/// When a job was submitted, started and ended, with its user and its host of 100.
fn finished_jobs(jobs: usize) -> impl Iterator<Item = (usize, [i64; 3], usize, usize)> {
    let (mut random, mut free_at) = (random(), [0; 800]);
    (0..jobs).map(move |job| {
        let (submitted, slot) = (1_700_000_000 + job as i64 * 4, job % free_at.len());
        let started = free_at[slot].max(submitted + random.random_range(0..30));
        free_at[slot] = started + random.random_range(1..4_000);
        (job + 1, [submitted, started, free_at[slot]], random.random_range(0..200), slot / 8)
    })
}

/// What Slurm's `sacct --parsable2` prints.
pub fn sacct(jobs: usize) -> String {
    let mut text =
        "JobID|User|Account|Partition|Submit|Start|End|State|Timelimit|AllocTRES|NodeList\n"
            .to_owned();
    for (job, times, user, host) in finished_jobs(jobs) {
        let [submitted, started, ended] =
            times.map(|time| chrono::DateTime::from_timestamp_secs(time).unwrap().format("%FT%T"));
        let (account, partition) = (user % 20, user % 3);
        writeln!(
            text,
            "{job}|u{user}|a{account}|p{partition}|{submitted}|{started}|{ended}|COMPLETED|02:00:00|\
             cpu=8,mem=16G,node=1|node{host}"
        )
        .unwrap();
    }
    text
}

/// What HTCondor's `condor_history -long` prints.
pub fn classads(jobs: usize) -> String {
    let mut text = String::new();
    for (job, [submitted, started, ended], user, host) in finished_jobs(jobs) {
        writeln!(
            text,
            "ClusterId = {job}\nProcId = 0\nOwner = \"u{user}\"\nAcctGroup = \"a{}\"\nJobStatus = 4\n\
             QDate = {submitted}\nJobStartDate = {started}\nCompletionDate = {ended}\n\
             RequestCpus = 8\nRequestMemory = 16384\nLastRemoteHost = \"slot1@node{host}\"\n",
            user % 20
        )
        .unwrap();
    }
    text
}
