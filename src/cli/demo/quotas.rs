//! HTCondor's bug 644904: of two groups that should share what is free, the first takes its fill.

use super::Stage;
use crate::{Result, model::Span};

/// The report's tree, in HTCondor's own words.
const GROUPS: &str = "
GROUP_NAMES = a, b, a.a1, a.a2
GROUP_QUOTA_DYNAMIC_a = 0.8
GROUP_QUOTA_DYNAMIC_b = 0.4
GROUP_QUOTA_DYNAMIC_a.a1 = 0.6
GROUP_QUOTA_DYNAMIC_a.a2 = 0.4
GROUP_ACCEPT_SURPLUS = True
";

const POOL: &str = "
hosts:
  - {name: pool, capacity: {cpu: 100}}
labels:
  - {name: slot, resources: {cpu: 1}}
policy: {round-robin-rate: 100}
";

const PAUSE: Span = Span::from_secs(1200);

pub(super) fn play(stage: &mut Stage) -> Result<()> {
    stage.begin(PAUSE * 3)?;
    stage.apply("pool.yaml", POOL)?;
    stage.apply("condor_config", GROUPS)?;
    stage.say(
        "100 slots. Group b took 50 while it was alone. Now a.a1 and a.a2, with quotas of 40 and\n\
         26.67, ask for 100 each. As in HTCondor, groups take their entitlements in one pass.",
    )?;
    stage.run(&["demand", "slot", "-n", "50", "--group", "b", "--user", "bea"])?;
    stage.pass(PAUSE);
    both_ask(stage)?;
    stage.show(&["list", "groups"])?;
    stage.pass(PAUSE);
    stage.say("The 50 free slots went 40:10, not 30:20. The log knows why.")?;
    stage.show(&["why", "a.a2"])?;

    stage.say("The same again without that setting: groups grow in step, a slot at a time.")?;
    stage.run(&["cancel", "d2", "d3"])?;
    stage.show(&["apply", "--set", "policy.round-robin-rate="])?;
    both_ask(stage)?;
    stage.show(&["list", "groups"])?;

    stage.pass(PAUSE);
    stage.say("b still has more than its quota. Preemption takes back just what the others are guaranteed.")?;
    stage.show(&["apply", "--set", "policy.preempt=true"])?;
    stage.show(&["list", "groups"]).map(drop)
}

/// Both demands meet in one round.
fn both_ask(stage: &Stage) -> Result<()> {
    for (group, user) in [("a.a1", "ann"), ("a.a2", "abe")] {
        stage.run(&[
            "demand",
            "slot",
            "-n",
            "100",
            "--group",
            group,
            "--user",
            user,
            "--no-round",
        ])?;
    }
    stage.run(&["round"]).map(drop)
}
