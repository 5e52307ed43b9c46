//! `task ui`, in a real browser and from the keyboard alone. With `SLUICE_SCREENSHOTS=FOLDER`, it leaves pictures there.

use acceptance_tests::browser::Browser;
use acceptance_tests::consul::Consul;
use acceptance_tests::process::{eventually, loopback_client};
use acceptance_tests::receiver::Receiver;
use serde_json::json;

use crate::watch::rig::*;

const ISOLATED: &str = "isolation = \"element\"";

/// Checks that the page fits its window in each look.
fn look_at(browser: &Browser, name: &str) {
    let mut backgrounds = Vec::new();
    for (width, color_scheme) in [(360, "dark"), (1100, "light")] {
        browser.emulate(width, 860, color_scheme);
        assert_eq!(
            browser.evaluate("return document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{name} at {width}"
        );
        backgrounds.push(browser.evaluate("return getComputedStyle(document.body).backgroundColor"));
        if let Some(folder) = std::env::var_os("SLUICE_SCREENSHOTS") {
            std::fs::write(
                std::path::Path::new(&folder).join(format!("{name}-{color_scheme}.png")),
                browser.screenshot(),
            )
            .unwrap();
        }
    }
    assert_ne!(backgrounds[0], backgrounds[1]);
}

#[test]
fn an_operator_approves_rejects_retries_and_skips() {
    let consul = Consul::start();
    consul.register("web", "web-1");
    let tasks = task("archive", REGISTER, "")
        + &task("drain", DEREGISTER, ISOLATED)
        + &task("pool", "", "approval = \"destroy\"");
    let (workspace, watcher) = started_without_gate(&consul, &format!("id = \"watcher-1\"\n{tasks}"));
    watcher.await_phase("drain", "idle");
    await_created(&workspace, "pool", &["web-1"]);
    consul.register("web", "web-2");
    await_created(&workspace, "pool", &["web-1", "web-2"]);
    let (_page, link) = workspace.start_page();
    let browser = Browser::start();
    browser.open(&link);
    browser.await_text("3 tasks, 0 to look at");

    workspace.write("sync-tasks/drain/bad", "web-1\nweb-2\n");
    consul.deregister("web-1");
    browser.await_text("drain 1 failure");
    browser.await_text("pool 1 plan to approve");
    assert!(browser.text().find("pool") < browser.text().find("archive"), "what needs a person comes first");
    look_at(&browser, "tasks");

    browser.choose("pool");
    browser.await_text("element[\"web-1.n1.dc1\"] will be destroyed");
    browser.choose("Reject");
    browser.choose("Reject");
    watcher.await_phase("pool", "rejected");
    browser.choose("Retry pool");
    browser.await_text("will be destroyed");
    browser.await_text("task retry by user");
    browser.evaluate("document.querySelector('#notice').replaceChildren()");
    look_at(&browser, "plan");
    assert_eq!(logged(&workspace, "pool", "destroyed"), [""; 0]);
    browser.choose("Approve");
    browser.choose("Approve");
    await_destroyed(&workspace, "pool", &["web-1"]);
    browser.await_text("succeeded 1 destroyed");

    browser.choose("Tasks");
    browser.choose("drain");
    browser.await_text("Failed: web-1.n1.dc1");
    browser.await_text("deregister web-1.n1.dc1 run");
    look_at(&browser, "failure");
    let run = watcher.json("/v1/tasks/drain/runs")["runs"][0]["id"].take();
    browser.choose(&format!("run {}", &run.as_str().unwrap()[..8]));
    browser.await_text("Provisioning with 'local-exec'");
    look_at(&browser, "run");
    browser.choose("drain");
    browser.choose("Elements");
    browser.await_text("1 to 1 of 1");
    look_at(&browser, "elements");
    eventually("it is skipped", || {
        // The button is replaced whenever the element is tried again.
        browser.choose("Skip web-1.n1.dc1");
        browser.text().contains("Skip web-1.n1.dc1?")
    });
    browser.choose("Skip");
    browser.await_text("web-1.n1.dc1 skipped");
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn elements_are_searched_and_paged_a_key_stays_text_and_the_page_says_when_the_watcher_is_away() {
    let consul = Consul::start();
    consul.populate(1, 120);
    let markup = "<img src=x onerror=alert(1)><b>bold";
    consul.register("svc-0", markup);
    let (workspace, watcher) =
        started(&consul, &task("came", REGISTER, "approval = \"always\"").replace("^web", "^svc"), &[]);
    await_plan(&watcher, "came", "");
    let (_page, link) = workspace.start_page();
    let browser = Browser::start();
    browser.open(&link);
    browser.choose("came");
    browser.await_text(&format!("element[\"{markup}.n1.dc1\"] will be created"));
    browser.evaluate("location.hash += '/elements'");
    browser.await_text("1 to 50 of 121");
    browser.press("/");
    browser.choose("Next");
    browser.await_text("51 to 100 of 121");
    browser.press("/ONERROR");
    browser.await_text("1 to 1 of 1");
    browser.await_text(&format!("{markup}.n1.dc1 awaiting approval"));
    assert_eq!(browser.evaluate("return document.querySelectorAll('img, b').length"), 0);
    let foreign =
        "return performance.getEntriesByType('resource').filter(entry => !entry.name.startsWith(origin)).length";
    assert_eq!((browser.evaluate(foreign), browser.console()), (json!(0), json!([])));

    watcher.stop();
    browser.await_text("The watcher is away");
    let _watcher = workspace.watch();
    eventually("the page has caught up", || !browser.text().contains("is away"));
}

#[test]
fn an_operator_resumes_a_task_after_a_restore() {
    let consul = Consul::with(json!({ "bootstrap_expect": 1 }));
    let (workspace, watcher) = started(&consul, &task("now", "", ""), &["now"]);
    consul.register("web", "a");
    await_created(&workspace, "now", &["a"]);
    watcher.await_phase("now", "idle");
    let snapshot = consul.save_snapshot();
    let runs = watcher.successes("now");
    workspace.task(&["run", "now"]).succeeds();
    watcher.await_successes("now", runs + 1);
    consul.restore_snapshot(&snapshot);

    let (_page, link) = workspace.start_page();
    let browser = Browser::start();
    browser.open(&link);
    browser.await_text("now Needs to be resumed");
    browser.choose("now");
    browser.choose("Resume");
    browser.choose("Resume");
    watcher.await_phase("now", "idle");
}

#[test]
fn the_link_works_once_and_another_site_can_neither_read_nor_drive_the_page() {
    let consul = Consul::start();
    let (workspace, watcher) = started(&consul, &task("gated", "", "approval = \"always\""), &[]);
    await_plan(&watcher, "gated", "");
    workspace.task(&["ui", "-listen", "0.0.0.0:0"]).fails_with("must be a loopback address");
    let (_page, link) = workspace.start_page();
    let (origin, link_token) = link.split_once("/#token=").unwrap();
    let browser = Browser::start();
    browser.open(&link);
    browser.await_text("1 plan to approve");
    let session = browser.evaluate("return localStorage.getItem('sluice-session')").as_str().unwrap().to_string();

    let get = |path: &str| loopback_client().get(format!("{origin}/api/{path}"));
    let post = |path: &str| loopback_client().post(format!("{origin}/{path}"));
    for (request, status) in [
        (get("status").bearer_auth(&session), 200),
        (get("status"), 401),
        (get("status").bearer_auth(link_token), 401),
        (post("session").body(link_token.to_string()), 401),
        (get("status").bearer_auth(&session).header("host", "rebound.example.test"), 403),
        (post("api/tasks/gated/approve").bearer_auth(&session).header("origin", "http://127.0.0.1:1"), 403),
        (post("api/tasks").bearer_auth(&session), 404),
        (post("api/tasks/gated/destroy").bearer_auth(&session), 404),
    ] {
        assert_eq!(request.send().unwrap().status(), status);
    }

    // Another port of the same host is the site that comes closest.
    let other_site = Receiver::start();
    other_site.answer(acceptance_tests::receiver::Answer::EmptyPage);
    browser.open(&other_site.url);
    assert_eq!(browser.evaluate("return origin"), other_site.url);
    let attempts = format!(
        "const post = (url) => fetch(url, {{ method: 'POST', mode: 'no-cors', credentials: 'include' }}).catch(() => {{}});
         await post('{origin}/api/tasks/gated/approve');
         await post('{}/v1/tasks/gated/approve');
         return fetch('{origin}/api/status', {{ credentials: 'include' }}).then(() => 'read', () => 'refused');",
        watcher.api
    );
    assert_eq!(browser.evaluate(&format!("return (async () => {{ {attempts} }})()")), "refused");
    assert_eq!(watcher.json("/v1/tasks/gated/commands")["commands"], json!([]));
}
