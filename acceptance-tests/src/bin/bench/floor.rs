//! The floor: a plan with a provider that does nothing.

use acceptance_tests::tools::sluice;
use acceptance_tests::workspace::Workspace;

const CONFIGURATION: &str = r#"
terraform {
  required_providers {
    floor = { source = "terraform.local/sluice/floor" }
  }
}
resource "floor_nothing" "nothing" {}
"#;

/// `scripts/bench` builds that provider beside Sluice.
pub fn applied() -> Workspace {
    let workspace = Workspace::empty();
    let machine = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let mirror = workspace.home().join("mirror");
    let folder = mirror.join(format!("terraform.local/sluice/floor/1.0.0/linux_{machine}"));
    std::fs::create_dir_all(&folder).unwrap();
    let program = "terraform-provider-floor";
    std::fs::copy(sluice().with_file_name(program), folder.join(program)).expect("scripts/bench builds it");

    workspace.install_from(&format!("filesystem_mirror {{ path = {mirror:?} }}"));
    workspace.write("main.tf", CONFIGURATION);
    let workspace = workspace.initialised();
    workspace.apply();
    workspace
}
