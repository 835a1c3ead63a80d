//! The two audits of docs/history.md.

use crate::after;

#[test]
fn why_finds_the_starved_arm64_label_and_a_what_if_cures_it() {
    let pool = after("import github-jobs.json");
    let why = pool.json("why arm64+linux+self-hosted");
    assert_eq!((&why["cause"], &why["longest_wait_s"]), (&"turn".into(), &6785.into()));
    pool.ok("verify");
    pool.run("replay --set policy.order=fair --into cured.db")
        .says(0, "baseline")
        .says(0, "Not modelled");
    let longest = "select max(wait_s) as s from grants where label like 'arm64%'";
    let ran = pool.run_args(&["sql", longest, "--db", "cured.db", "-o", "csv"]);
    assert_eq!(ran.expect(0).out, "s\n870\n");
}

#[test]
fn equal_shares_shorten_the_wait_of_the_group_that_was_passed_over() {
    let pool = after("import lab.sacct --hosts lab-nodes.txt --shares lab-shares.txt");
    assert_eq!(pool.json("why ml.speech")["cause"], "turn");
    let shares = "--set groups[ml.speech].share=0.5 --set groups[ml.vision].share=0.5";
    pool.ok(&format!("replay {shares} --into equal.db"));
    let mean = "select cast(avg(wait_s) / 60 as integer) as minutes from grants \
                where group_name = 'ml.speech'";
    assert_eq!(pool.one(mean), "422");
    let ran = pool.run_args(&["sql", mean, "--db", "equal.db", "-o", "csv"]);
    assert_eq!(ran.expect(0).out, "minutes\n155\n");
}
