//! Lists the bridge's files for `commands/setup/bridge.rs` to embed.

use std::{
    env,
    error::Error,
    fmt::Write,
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let python = Path::new(&env::var("CARGO_MANIFEST_DIR")?).with_file_name("python");
    let library = match env::var("CARGO_CFG_TARGET_OS")?.as_str() {
        "macos" => "libhermesd_native.dylib",
        _ => "libhermesd_native.so",
    };

    let mut code = format!("const LIBRARY_NAME: &str = {library:?};\n");
    writeln!(code, "const HOOK_SOURCE: &[u8] = include_bytes!({:?});", python.join("hermesd.pth"))?;
    let package = python.join("hermesd");
    println!("cargo::rerun-if-changed={}", package.display());
    code += "const SOURCES: &[(&str, &[u8])] = &[\n";
    for path in sources(&package)? {
        writeln!(code, "    ({:?}, include_bytes!({path:?})),", path.strip_prefix(&package)?)?;
    }
    code += "];\n";

    // A debug build finds the library beside itself, which keeps its rebuilds short. `PROFILE` is
    // `release` for every profile that inherits from that, such as `dist`.
    println!("cargo::rerun-if-env-changed=HERMESD_EMBED_BRIDGE");
    let embed = env::var("PROFILE")? == "release" || env::var_os("HERMESD_EMBED_BRIDGE").is_some();
    if embed && env::var_os("CLIPPY_ARGS").is_none() {
        let path = library_folder(&out, &python)?.join(library);
        writeln!(code, "static LIBRARY: Option<&[u8]> = Some(include_bytes!({path:?}));")?;
    } else {
        code += "static LIBRARY: Option<&[u8]> = None;\n";
    }
    Ok(fs::write(out.join("bridge.rs"), code)?)
}

fn sources(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            found.extend(sources(&path)?);
        } else if path
            .extension()
            .is_some_and(|extension| ["py", "pyi", "typed"].iter().any(|kept| extension == *kept))
        {
            found.push(path);
        }
    }
    found.sort();
    Ok(found)
}

/// Where the bridge's library will be when this crate is compiled.
///
/// The bridge is a dependency, so cargo links it first, at no extra cost, into `deps`. Cargo does
/// not promise that layout: under any other, the bridge is built a second time in a known place.
fn library_folder(out: &Path, python: &Path) -> Result<PathBuf> {
    if let Some(deps) =
        out.ancestors().nth(3).map(|profile| profile.join("deps")).filter(|deps| deps.is_dir())
    {
        return Ok(deps);
    }
    for input in ["src", "../rust", "../../proto", "../../Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", python.join(input).display());
    }
    let (target, folder) = (env::var("TARGET")?, out.join("nested"));
    let status = Command::new(env::var("CARGO")?)
        .args(["build", "--release", "--locked", "--target", &target])
        .envs([("CARGO_TARGET_DIR", &folder), ("CARGO_BUILD_BUILD_DIR", &folder)])
        .current_dir(python)
        .status()?;
    if !status.success() {
        return Err("the bridge did not build".into());
    }
    Ok(folder.join(target).join("release"))
}
