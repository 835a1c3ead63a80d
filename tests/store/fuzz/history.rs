use fairlog::{
    Result,
    event::{Origin, Record},
    import::history::{self, Earlier, Job, Options},
    model::Config,
    simulate,
    state::State,
};

use super::{files, fuzz, placed, texts};

/// A large count or array is valid, and only slow.
fn is_small(jobs: &[Job]) -> bool {
    jobs.iter().map(|job| job.demand.count()).sum::<u64>() < 200
}

/// A file that has been read must not be refused for what it implies.
fn import(text: &str) -> Result<()> {
    let (options, earlier) = (Options::default(), Earlier::default());
    let (history, _) = history::read_observed("sample", text.as_bytes(), &options, earlier)?;
    assert!(history.summary.used() > 0);
    if is_small(&history.jobs) && history.config.entries.len() < 500 {
        let (plan, mut state) =
            (Config::default().plan(&history.config, false).unwrap(), State::default());
        let folded = history::observe(uuid::Uuid::nil(), plan, &history.jobs, |at, event| {
            let (seq, origin) = (state.seq + 1, Origin::Observed);
            state.apply(&Record { seq, at, origin, actor: "fuzz".into(), event })
        });
        folded.unwrap();
    }
    Ok(())
}

fn simulate(text: &str) -> Result<()> {
    let history = history::read("sample", text.as_bytes(), &Options::default())?;
    if is_small(&history.jobs) && history.config.entries.len() < 500 {
        simulate::run(&history.config, history.jobs, 0, |_, _| Ok(())).unwrap();
    }
    Ok(())
}

fn fuzz_histories(samples: &[String]) {
    fuzz(samples, 1, |text| import(text).and(simulate(text)));
}

#[test]
fn sacct() {
    fuzz_histories(&files("history", "quirks.sacct"));
}

#[test]
fn swf() {
    fuzz_histories(&files("history", "quirks.swf"));
}

#[test]
fn json_and_classads() {
    let github = r#"{"total_count": 1, "jobs": [{"id": 7, "run_id": 1, "labels": ["linux", "x64"], "runner": {"name": "a"},
        "status": "completed", "conclusion": "success", "runner_name": "x64-1", "workflow_name": "CI",
        "created_at": "2026-03-02T09:00:00Z", "started_at": "2026-03-02T09:01:00Z", "completed_at": "2026-03-02T09:30:00Z"}]}"#;
    fuzz_histories(&[files("history", "condor.json condor.long"), texts(&[github])].concat());
}

#[test]
fn tables_with_their_dates_lengths_and_host_lists() {
    let others = texts(&[
        "Jobs\n\nid;submit;start;elapsed;mem;node;count\n1;14.03.2026 15:09;3/14/26 3:10 PM;1-02:03:04;4Gn;\"r[1-2]n[09-10],c7\";2\n",
        "submit\twait (min)\tduration\tgres\tpriority\nSat, 14 Mar 2026 15:09:00 GMT\t1,5\tPT1H30M\tgpu:a100:2(S:0)\t3\n\
         2026-03-14 10:09:00 -0500\t0\t1 day, 2:03:04\tgpu:1\t0\n",
        "user start end cpus nodes\nann 1773500940000 1773500990000 4 2-4\n",
    ]);
    fuzz_histories(&[files("history", "pods.csv"), others].concat());
}

#[test]
fn workloads() {
    let samples = texts(&[
        "at,label,count,group,user,priority,duration,limit,gang,id,cpu,memory_mib\n1h,a,2,g.h,ann,-1,90,2h,yes,7,0.5,512\n",
        r#"{"at": "2026-03-01T14:30:00Z", "label": "a", "together": "zone", "gang": true, "resources": {"gpu": "500m"}}"#,
    ]);
    fuzz(&samples, 3, |text| {
        let workload = placed("sample", history::read_workload("sample", text.as_bytes()))?;
        workload.jobs.iter().for_each(|job| job.demand.check().unwrap());
        Ok(())
    });
}

#[test]
fn lists_of_hosts() {
    let sinfo = "NODELIST|PARTITION|CPUS|MEMORY|GRES\nn[01-03,07]-ib,m[1-2]|batch*|32|128000|gpu:a100:4(S:0-1)\n";
    fuzz(&[files("history", "lab-nodes.txt pod-nodes.csv"), texts(&[sinfo])].concat(), 1, |text| {
        let draft =
            placed("sample", history::read_hosts("sample", text.as_bytes(), &Options::default()))?;
        Config::default().plan(&draft, false).map(drop)
    });
}

#[test]
fn shares() {
    let tree = "Account|User|RawShares\nroot||1\n ml||90\n  speech||parent\n  vision||9\n   vision|ben|1\n";
    fuzz(&[files("history", "lab-shares.txt"), texts(&[tree])].concat(), 2, |text| {
        let draft = placed("sample", history::read_shares("sample", text.as_bytes()))?;
        Config::default().plan(&draft, false).map(drop)
    });
}
