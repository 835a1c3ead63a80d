//! `fairlog run` and `demand --wait` with no server.

use std::fs;

use nix::sys::signal::{Signal, kill, killpg};

use crate::support::*;

#[test]
fn forty_commands_share_four_devices_though_some_are_killed() {
    let pool = pool(
        "
hosts: [{name: lab, devices: [{name: board, count: 4, resource: board}]}]
labels: [{name: board, resources: {board: 1}}]",
    );
    // The lock is the test's own witness. All that a command starts has it.
    let claim = "exec 9>$FAIRLOG_DEVICES.lock; flock -n 9 || echo $FAIRLOG_DEVICES >>clashes";
    let is_victim = |number: usize| number % 5 == 2;
    let mut runs: Vec<_> = (0..40)
        .map(|n| match is_victim(n) {
            true => format!(
                "{claim}; setsid sleep 600 & echo $! >{n}.daemon; {}",
                gated(&n.to_string())
            ),
            false => format!("{claim}; sleep 0.1; echo $FAIRLOG_GRANT >{n}.done"),
        })
        .map(|script| run(&pool, "board", &script))
        .collect();

    let mut victims: Vec<_> = (0..40).filter(|n| is_victim(*n)).collect();
    until("every victim has started and been killed", || {
        for n in victims.extract_if(.., |n| pool.path(&format!("{n}.pid")).exists()) {
            let (front, keeper) = (runs[n].pid(), pid_in(&pool, &format!("{n}.keeper")));
            match n / 5 % 4 {
                0 => kill(front, Signal::SIGKILL).unwrap(),
                1 => kill(keeper, Signal::SIGKILL).unwrap(),
                2 => killpg(front, Signal::SIGKILL).unwrap(),
                _ => {
                    kill(front, Signal::SIGSTOP).unwrap();
                    kill(keeper, Signal::SIGKILL).unwrap();
                    _ = kill(front, Signal::SIGKILL);
                }
            }
        }
        victims.is_empty()
    });
    for n in (0..40).filter(|n| !is_victim(*n)) {
        runs[n].expect(0);
    }
    until("every grant is back", || {
        pool.ok("round");
        pool.one("select count(*) from grants where ended_at is null") == "0"
    });
    for n in (0..40).filter(|n| is_victim(*n)) {
        assert!(!is_running(pid_in(&pool, &format!("{n}.daemon"))), "{n} left its daemon");
    }
    assert_eq!(fs::read_to_string(pool.path("clashes")).ok(), None);
    // How a victim's grant ends depends on who noticed first.
    let released = pool.sql("select 'g' || id from grants where state = 'released'");
    for n in (0..40).filter(|n| !is_victim(*n)) {
        assert!(released.contains(&line_of(&pool, &format!("{n}.done"))), "{n}");
    }
    assert_eq!(pool.one("select count(*) from grants"), "40");
    audit(&pool);
}

#[test]
fn a_command_gets_only_the_devices_of_its_own_machine() {
    let pool = pool(
        "
hosts:
  - {name: a, devices: [{name: a0, resource: gpu}]}
  - {name: b, devices: [{name: b0, resource: gpu}]}
labels: [{name: gpu, resources: {gpu: 1}}]",
    );
    let tell = |name: &str| format!("echo $FAIRLOG_DEVICES >{name}.gpu; {}", gated(name));
    let mut first = run(&pool, "gpu --machine a.example.org", &tell("first"));
    assert_eq!(line_of(&pool, "first.gpu"), "a0");
    let mut second = run(&pool, "gpu --machine a", &tell("second"));
    second.until_it_says("d2 waits");
    let mut third = run(&pool, "gpu --machine b", &tell("third"));
    assert_eq!(line_of(&pool, "third.gpu"), "b0");
    for name in ["third.go", "second.go"] {
        pool.file(name, "");
    }
    third.expect(0);
    assert_eq!(pool.one("select state from demands where id = 2"), "waiting");
    pool.run("run gpu --machine c -- true").says(2, "is not among the hosts for gpu (a, b)");
    run(&pool, "gpu --machine c --any-host", "[ $FAIRLOG_DEVICES = b0 ]").expect(0);
    pool.file("first.go", "");
    first.expect(0);
    second.expect(0);
    assert_eq!(line_of(&pool, "second.gpu"), "a0");
}

#[test]
fn several_units_come_together_and_the_exit_status_is_passed_on() {
    let pool = pool(&GPU.replace("capacity: {gpu: 1}", "capacity: {gpu: 8}"));
    let script =
        "echo $FAIRLOG_DEMAND $FAIRLOG_GRANT $FAIRLOG_GRANT_HOST $CUDA_VISIBLE_DEVICES >env";
    run(&pool, "gpu -n 4", script).expect(0);
    assert_eq!(line_of(&pool, "env"), "d1 g1,g2,g3,g4 box 0,1,2,3");
    run(&pool, "gpu", "exit 7").expect(7);
    run(&pool, "gpu", "kill -SEGV $$").expect(139);
    run(&pool, "gpu -n 9", "true").expect(1);
    run(&pool, "gpus", "true").expect(1);
    let locks = pool.path("");
    pool.run_args(&["run", "gpu", "--locks", locks.to_str().unwrap(), "--", "./absent"])
        .says(127, "cannot run ./absent");
    let states = pool.sql("select state from grants where id > 3 order by id");
    assert_eq!(states, ["released", "failed", "failed", "released"]);
}

#[test]
fn signals_reach_the_command_and_end_a_wait() {
    let pool = pool(GPU);
    let script = format!("trap 'echo >usr1' USR1; trap 'exit 3' TERM; {}", gated("it"));
    let mut running = run(&pool, "gpu", &script);
    pid_in(&pool, "it.pid");
    let mut waiting = run(&pool, "gpu", "true");
    waiting.until_it_says("d2 waits (capacity); see `fairlog why d2`");
    waiting.signal(Signal::SIGTERM);
    waiting.expect(143);
    run(&pool, "gpu --timeout 0.2", "true").expect(1);
    running.signal(Signal::SIGUSR1);
    line_of(&pool, "usr1");
    running.signal(Signal::SIGTERM);
    running.expect(3);
    assert_eq!(pool.sql("select state from demands where id > 1"), ["cancelled", "cancelled"]);
}

#[test]
fn what_a_command_leaves_running_ends_before_its_grant() {
    let pool = pool(GPU);
    let script = "trap '' TERM; env -i setsid sleep 600 & echo $! >daemon";
    run(&pool, "gpu --kill-after 0.1", script).expect(0);
    assert!(!is_running(pid_in(&pool, "daemon")));
}

#[test]
fn a_lost_grant_stops_the_command_before_the_device_is_used_again() {
    let stubborn = format!("trap 'echo >warned' TERM; {}", gated("first"));
    for (flags, cause, outcome) in [
        ("--priority 1", None, "preempted"),
        ("", Some("cancel d1"), "released"),
        // This frees the room in the log at once, so only the machine's locks keep them apart.
        ("", Some("release g1"), "released"),
    ] {
        let pool = pool(&format!("{GPU}\npolicy: {{preempt: true}}"));
        let mut first = run(&pool, "gpu --kill-after 1", &stubborn);
        let pid = pid_in(&pool, "first.pid");
        let mut second = run(&pool, &format!("gpu {flags}"), &format!("[ ! -e /proc/{pid}/fd/0 ]"));
        if let Some(cause) = cause {
            second.until_it_says("waits");
            pool.ok(cause);
        }
        first.expect(124);
        second.expect(0);
        assert_eq!(pool.one("select state from grants where id = 1"), outcome);
        assert_eq!(pool.one("select count(*) from grants where ended_at is null"), "0");
        audit(&pool);
    }
}

#[test]
fn a_limit_is_kept_with_no_server_and_no_other_command() {
    let pool = pool(GPU);
    let mut limited = run(&pool, "gpu --limit 5", "sleep 600");
    limited.until_it_says("it reached its limit");
    limited.expect(124);
    assert_eq!(pool.one("select state from grants"), "expired");
}

#[test]
fn no_length_of_time_ends_the_lease_of_a_command_that_lives() {
    let pool = pool(GPU);
    let mut sleeper = run(&pool, "gpu --lease 1", &gated("it"));
    let keeper = pid_in(&pool, "it.keeper");
    kill(keeper, Signal::SIGSTOP).unwrap();
    pool.ok("round --accept-clock --now 2999-01-01T00:00:00Z");
    let much_later = pool.run("demand gpu --now 2999-01-01T00:00:00Z");
    kill(keeper, Signal::SIGCONT).unwrap();
    much_later.says(0, "d2 waits");
    pool.file("it.go", "");
    sleeper.expect(0);
}

#[test]
fn a_failure_can_be_held_for_inspection() {
    let pool = pool(GPU);
    run(&pool, "gpu --hold-on-failure", "true").expect(0);
    let mut failing = run(&pool, "gpu --hold-on-failure", "exit 5");
    failing.expect(5);
    failing.until_it_says("g2 is held until `fairlog release g2`");
    pool.run("demand gpu").says(0, "(held)");
    assert_eq!(pool.json("list grants")[0]["reason"], "exit status 5");
    assert_eq!(pool.one("select count(*) from events where kind = 'cancelled'"), "0");
    pool.run("release g2").says(0, "granted");
}

#[test]
fn a_script_can_wait_for_a_demand() {
    let pool = pool(GPU);
    pool.run("demand gpu --wait --timeout 0").says(0, "d1 granted: g1 on box (gpu 0)");
    pool.run("demand gpu --wait --timeout 0.2").says(1, "d2 was not served within 200ms");
    let mut command = pool.command();
    command.args(["demand", "gpu", "--wait"]).stdout(fs::File::create(pool.path("out")).unwrap());
    let mut waiting = Process::start(&pool, &mut command);
    waiting.until_it_says("d3 waits");
    pool.ok("hold g1 --for 0.2");
    waiting.expect(0);
    assert_eq!(line_of(&pool, "out"), "d3 granted: g2 on box (gpu 0)");
}

#[test]
fn a_script_is_told_of_a_cancel_even_if_a_held_grant_remains() {
    let pool = pool(GPU);
    let mut command = pool.command();
    let mut waiting = Process::start(&pool, command.args(["demand", "gpu", "-n", "2", "--wait"]));
    waiting.until_it_says("d1 waits");
    pool.ok("hold g1");
    pool.ok("cancel d1");
    waiting.until_it_says("d1 was cancelled");
    waiting.expect(1);
    let live = pool.json("list demands");
    assert_eq!(live, pool.json("list demands --all"));
}
