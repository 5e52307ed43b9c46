//! Webhooks, from two real watchers to a real receiver.

use acceptance_tests::consul::Consul;
use acceptance_tests::process::{Process, eventually};
use acceptance_tests::receiver::{Answer, Receiver};
use acceptance_tests::relay::Relay;
use base64::prelude::*;

use crate::watch::rig::*;

const ISOLATED: &str = "isolation = \"element\"";

/// A notification whose messages go to `/NAME`.
fn notification(receiver: &Receiver, name: &str, settings: &str) -> String {
    format!("notification {name:?} {{\n url = \"{}/{name}\"\n {settings}\n}}\n", receiver.url)
}

#[test]
fn a_burst_of_failures_is_one_message_through_retries_and_a_failover_and_so_is_its_recovery() {
    let (consul, receiver) = (Consul::start(), Receiver::start());
    let files = notification(&receiver, "all", "")
        + &notification(&receiver, "other", "tasks = [\"other\"]")
        + &notification(&receiver, "good", "on = [\"recovery\"]")
        + &task("own", REGISTER, ISOLATED);
    let [(here, one), (there, two)] = two_watchers(&consul, &files, "own");
    one.await_phase("own", "idle");
    switch(&here, "own", "fail", true);
    switch(&there, "own", "fail", true);
    for number in 0..7 {
        consul.register("web", &format!("web-{number}"));
    }

    let message = receiver.await_types("/all", &["failure"])[0].json();
    assert_eq!(message["data"]["command"], "terraform-provider-sluice task show own");
    let text = message["data"]["text"].as_str().unwrap();
    assert!(text.contains("web-") && text.contains("task retry own") && !text.contains("told to fail"), "{text}");
    eventually("they were retried", || one.failures("own") >= 14);
    one.stop();
    eventually("they have failed there too", || two.failures("own") >= 14);

    switch(&there, "own", "fail", false);
    there.task(&["retry", "own"]).succeeds();
    receiver.await_types("/all", &["failure", "recovery"]);
    receiver.await_types("/good", &["recovery"]);
    assert!(receiver.accepted("/other").is_empty());
}

#[test]
fn a_plan_a_hold_and_a_refused_reload_are_each_told_once() {
    let (consul, receiver) = (Consul::start(), Receiver::start());
    let tasks = task("gated", "", "approval = \"always\"") + &task("held", "min_instances = 1", "");
    consul.register("web", "a");
    let [(here, one), (there, two)] = two_watchers(&consul, &(notification(&receiver, "all", "") + &tasks), "held");
    let plan = await_plan(&two, "gated", "");
    assert!(receiver.await_types("/all", &["approval"])[0].body.contains(&format!("task approve gated -plan {plan}")));

    consul.deregister("a");
    assert!(receiver.await_types("/all", &["approval", "hold"])[1].body.contains("until there are 1 instances"));
    one.await_log("holding every run, until there are 1 instances");
    assert_eq!(two.status("held")["status"], "waiting");

    for (workspace, watcher) in [(&here, &one), (&there, &two)] {
        workspace.write("cts.hcl", "log_level = \"s3cret\"");
        watcher.reload();
    }
    assert!(one.get("/metrics").1.contains("sluice_watcher_reload_failed 1"));
    let messages = receiver.await_types("/all", &["approval", "hold", "reload_failure"]);
    assert!(!messages[2].body.contains("s3cret"));

    one.stop();
    two.await_phase("gated", "awaiting_approval");
    there.task(&["approve", "gated"]).succeeds();
    two.await_phase("gated", "idle");
    switch(&there, "held", "fail", true);
    there.task(&["disable", "gated"]).succeeds();
    consul.register("web", "b");
    receiver.await_types("/all", &["approval", "hold", "reload_failure", "failure"]);
}

#[test]
fn a_receiver_that_hangs_or_is_away_holds_up_no_task_and_gets_the_message_from_the_next_leader() {
    let (consul, receiver) = (Consul::start(), Receiver::start());
    receiver.answer(Answer::Never);
    let files =
        notification(&receiver, "s3cret-path", "") + &task("gated", "", "approval = \"always\"") + &task("now", "", "");
    let [(here, one), (_there, two)] = two_watchers(&consul, &files, "gated");
    eventually("a message hangs", || !receiver.unaccepted().is_empty());
    consul.register("web", "a");
    await_created(&here, "now", &["a"]);
    assert!(one.get("/metrics").1.contains("undelivered_messages{notification=\"s3cret-path\"} 1"));

    receiver.answer(Answer::Unavailable);
    one.stop();
    two.await_log("cannot be delivered: the receiver answered 503");
    receiver.answer(Answer::Accept);
    let delivered = receiver.await_types("/s3cret-path", &["approval"]);
    assert_eq!(delivered[0].header("webhook-id"), receiver.unaccepted()[0].header("webhook-id"));
    assert!(!two.process.output().contains(&receiver.url));
}

#[test]
fn a_message_is_signed_its_url_may_be_a_template_and_a_key_stays_text_in_slack() {
    let (consul, receiver) = (Consul::start(), Receiver::start());
    consul.set_key("hook", &format!("{}/slack\n", receiver.url));
    consul.register("web", "<!channel> <http://example.test|click> & *b*");
    let secret = format!("whsec_{}", BASE64_STANDARD.encode("the key"));
    let slack = format!(
        "notification \"slack\" {{\n url = \"{{{{ key \\\"hook\\\" }}}}\"\n format = \"slack\"\n secret = {secret:?}\n}}\n"
    );
    let (workspace, _watcher) =
        started(&consul, &(slack + &task("own", REGISTER, &format!("{ISOLATED}\napproval = \"always\""))), &[]);
    eventually("Slack is told", || !receiver.accepted("/slack").is_empty());
    let message = receiver.accepted("/slack").remove(0);

    assert!(message.body.contains("&lt;!channel&gt;") && !message.body.contains('<'), "{}", message.body);
    assert_eq!(message.json()["blocks"][0]["text"]["type"], "plain_text");
    workspace
        .write("signed", &[message.header("webhook-id"), message.header("webhook-timestamp"), &message.body].join("."));
    let sign = "openssl dgst -sha256 -hmac 'the key' -binary signed | openssl base64";
    let signature = Process::start(workspace.command("sh".as_ref()).args(["-c", sign])).wait().succeeds().output;
    assert_eq!(message.header("webhook-signature"), format!("v1,{}", signature.trim()));
}

#[test]
fn an_outage_of_consul_is_told_by_one_watcher_and_so_is_its_end() {
    let (consul, receiver) = (Consul::start(), Receiver::start());
    let mut relay = Relay::to(&consul.address);
    let files = format!("consul {{ address = {:?} }}\n", relay.address)
        + &notification(&receiver, "all", "")
        + &task("now", "", "");
    let [(_here, one), (_there, _two)] = two_watchers(&consul, &files, "now");
    one.await_phase("now", "idle");
    relay.cut();
    assert!(receiver.await_types("/all", &["failure"])[0].body.contains("is blocked"));
    relay.mend();
    receiver.await_types("/all", &["failure", "recovery"]);
}

#[test]
fn wrong_settings_are_refused_without_quoting_a_url() {
    let consul = Consul::start();
    let wrong = "notification \"a\" {\n url = \"hooks.example.test/s3cret\"\n on = [\"failures\"]\n secret = \"whsec_s3cret!\"\n}\n";
    let workspace = watching(&consul, &(wrong.to_string() + &task("now", "", "drift { action = \"fix\" }")));
    let refused = workspace.start_watch(&["-validate"]).wait().fails_with("url must be a URL").lacks("s3cret");
    refused
        .says("on has \"failures\"")
        .says("secret must be base64")
        .says("drift needs every")
        .says("action is \"fix\"");
}
