//! The certificates that people make with `openssl`, against real Consul.

use acceptance_tests::consul::Consul;
use acceptance_tests::process::{Process, free_port};
use acceptance_tests::workspace::Workspace;
use serde_json::json;

fn openssl(workspace: &Workspace, arguments: &str) -> String {
    Process::start(workspace.command("openssl".as_ref()).args(arguments.split(' '))).wait().succeeds().output
}

fn self_signed(workspace: &Workspace, name: &str) {
    let subject = "-subj /CN=consul -addext subjectAltName=IP:127.0.0.1,DNS:consul.test";
    openssl(workspace, &format!("req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem {subject}"));
    assert!(openssl(workspace, &format!("x509 -in {name}.pem -noout -text")).contains("CA:TRUE"));
}

/// Consul with a self-signed certificate, and a workspace that trusts exactly that.
fn with_self_signed_consul(verify_incoming: bool) -> (Consul, Workspace) {
    let mut workspace = Workspace::empty();
    self_signed(&workspace, "server");
    let port = free_port();
    let consul = Consul::with(json!({
        "ports.https": port,
        "cert_file": workspace.path("server.pem"),
        "key_file": workspace.path("server.key"),
        "ca_file": workspace.path("server.pem"),
        "verify_incoming_https": verify_incoming,
    }));
    workspace.set("CONSUL_HTTP_ADDR", &format!("https://127.0.0.1:{port}"));
    workspace.set("CONSUL_CACERT", "server.pem");
    (consul, workspace)
}

#[test]
fn a_self_signed_certificate_is_accepted_for_its_own_names_and_no_other_is() {
    let (_consul, mut workspace) = with_self_signed_consul(false);
    workspace.sluice(&["journal", "list"]).succeeds();
    workspace.set("CONSUL_TLS_SERVER_NAME", "consul.test");
    workspace.sluice(&["journal", "list"]).succeeds();
    workspace.set("CONSUL_TLS_SERVER_NAME", "other.test");
    workspace.sluice(&["journal", "list"]).fails_with("not valid for name");

    self_signed(&workspace, "lookalike");
    workspace.set("CONSUL_TLS_SERVER_NAME", "consul.test");
    workspace.set("CONSUL_CACERT", "lookalike.pem");
    workspace.sluice(&["journal", "list"]).fails_with("invalid peer certificate");
}

#[test]
fn a_client_certificate_of_version_1_works_with_consul_and_a_watcher_says_how_to_issue_it_again() {
    let (_consul, mut workspace) = with_self_signed_consul(true);
    openssl(&workspace, "req -newkey rsa:2048 -nodes -keyout client.key -out client.csr -subj /CN=sluice");
    // Unlike `openssl x509 -req`, this command gives version 1 in OpenSSL 3.2 and later too, if it is told to.
    let has_option = openssl(&workspace, "req -help").contains("-x509v1");
    let issue = if has_option { "req -x509v1 -config /dev/null" } else { "x509 -req" };
    openssl(&workspace, &format!("{issue} -in client.csr -CA server.pem -CAkey server.key -out client.pem"));
    assert!(openssl(&workspace, "x509 -in client.pem -noout -text").contains("Version: 1"));

    workspace.sluice(&["journal", "list"]).fails_with("Consul did not answer");
    workspace.set("CONSUL_CLIENT_CERT", "client.pem");
    workspace.set("CONSUL_CLIENT_KEY", "client.key");
    workspace.sluice(&["journal", "list"]).succeeds();
    workspace.set("CONSUL_CLIENT_KEY", "server.key");
    workspace.sluice(&["journal", "list"]).fails_with("does not belong to its certificate");

    let address = format!("-http-addr=https://127.0.0.1:{}", free_port());
    workspace.task(&["list", &address, "-client-cert=client.pem", "-client-key=client.key"]).fails_with("-extfile");
}
