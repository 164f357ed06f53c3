//! Looking inside a job, while it runs and after it has failed.

use pitchin_tests::lab::{GATE, eventually_some, marker};

use super::*;

#[test]
fn a_running_job_takes_exec_cp_and_ports() {
    let ((laptop, [desk]), secret) = (Lab::new().laptop_with(["desk"]), marker());
    let script = format!("echo $A > progress; busybox httpd -p 8080; {GATE}; cp given out");
    let job = laptop.submit(["-e", "A=halfway", "-o", "results", "--", "sh", "-c", &script]);
    desk.wait_at_gate(&job);

    assert_eq!(
        exec_script(&laptop, "last", "cat progress; echo $A").ok().text(),
        "halfway\nhalfway"
    );
    laptop.run(["cp", &format!("{job}:progress"), "seen"]).ok();
    assert_eq!(laptop.read("seen"), "halfway\n");
    laptop.write("given", &secret);
    laptop.run(["cp", "given", &format!("{job}:given")]).ok();
    let forward = forward(&laptop, &job, 9000, 8080);
    wait_for_page(&laptop, 9000, "given", &secret);

    desk.open_gate(&job);
    laptop.wait_until(&job, "succeeded");
    assert_eq!(laptop.read("results/given"), secret);
    eventually("the forward ends with the job", || forward.has_ended());
    exec_script(&laptop, &job, "true").exits(125);

    let server = ["busybox", "httpd", "-f", "-p", "8080"];
    let run =
        laptop.spawn([&["run", "-p", "9001:8080", "-f", "given", "--"], &server[..]].concat());
    wait_for_page(&laptop, 9001, "given", &secret);
    laptop.run(["cancel", "last"]).ok();
    run.finish().exits(130);
    desk.assert_nothing_remains(&secret);
}

#[test]
fn debug_keeps_the_files_of_a_job_only_if_it_fails() {
    let ((laptop, [desk]), secret) = (Lab::new().laptop_with(["desk"]), marker());
    laptop.write("input", &secret);
    let debug = |code: i32| {
        let script =
            format!("cp input core; cp input /tmp/trace; echo part > out/log; exit {code}");
        let out = format!("results-{code}");
        let record =
            laptop.json(["run", "--debug", "-f", "input", "-o", &out, "--", "sh", "-c", &script]);
        assert_eq!(laptop.read(format!("{out}/log")), "part\n", "{record:#}");
        record
    };
    assert_eq!(debug(0)["status"], "succeeded");
    desk.assert_nothing_remains(&secret);

    let failed = debug(3);
    let kept = eventually_some("its workspace is listed", || workspaces(&laptop).pop());
    assert_eq!(workspaces(&laptop).len(), 1);
    assert!(kept["workspace_id"] == failed["job_id"] && kept["status"] == "stopped", "{kept}");
    let name = kept["name"].as_str().unwrap();
    assert_eq!(exec_script(&laptop, name, "cat core /tmp/trace").ok().text(), secret.repeat(2));
    laptop.run(["workspace", "rm", name]).ok();
    desk.assert_nothing_remains(&secret);
}
