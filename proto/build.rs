//! Compiles every file in `hermes/v1` with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=hermes");
    let mut files = fs::read_dir("hermes/v1")?
        .map(|entry| entry.map(|entry| entry.path()))
        .collect::<Result<Vec<_>, _>>()?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "proto"));
    files.sort();

    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true).open_files(&files)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    let descriptors = compiler.file_descriptor_set();
    let services = descriptors.file.iter().flat_map(|file| &file.service);
    let names: Vec<_> = services.map(|service| format!("hermes.v1.{}", service.name())).collect();
    fs::write(out.join("services.rs"), format!("&{names:?}"))?;
    tonic_prost_build::configure().compile_fds(descriptors)?;
    Ok(())
}
