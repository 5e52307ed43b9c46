//! Compiles `proto/` without `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let descriptors = protox::compile(["tfplugin6.proto", "plugin.proto"], ["proto"])?;
    tonic_prost_build::configure()
        .build_client(false)
        .extern_path(".tfplugin6.DynamicValue", "crate::plugin::rpc::proto::DynamicValue")
        .compile_fds(descriptors)?;
    Ok(())
}
