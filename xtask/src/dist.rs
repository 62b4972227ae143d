//! `cargo xtask dist`: builds the binary, and packs it into an archive with a checksum.

mod contents;
mod notices;
mod pgo;
mod provenance;

use std::fs::{self, File};
use std::io::Read;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::artifacts::{self, Artifact};
use crate::project::{self, cargo, git};

const RELEASE: &str = "release";

#[derive(clap::Args)]
pub struct Args {
    /// The Cargo profile. Any but `release` ends the archive's name
    #[arg(long, default_value = RELEASE)]
    pub profile: String,
    /// Only these Cargo features, with commas between them, or '' for none [default: all]
    #[arg(long, value_name = "LIST")]
    pub features: Option<String>,
    /// Optimise by a profile of the benchmarks, which takes two builds and llvm-profdata
    #[arg(long)]
    pub pgo: bool,
    /// Where the archive goes [default: target/dist]
    #[arg(long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
}

/// A `.tar.gz` that unpacks to one folder, with a `.tar.gz.sha256` beside it.
pub struct Archive {
    pub path: PathBuf,
    pub checksum: PathBuf,
    pub top_folder: String,
}

pub fn run(args: &Args) -> Result<()> {
    let archive = make(args)?;
    println!("{}\n{}", archive.path.display(), archive.checksum.display());
    Ok(())
}

pub fn make(args: &Args) -> Result<Archive> {
    // Before the long build, since it fails outside a git checkout.
    let commit = provenance::commit()?;
    let instrumented = |flag: &str| Ok(build(args, Some(flag))?.binary);
    let by_profile = args.pgo.then(|| pgo::train(instrumented)).transpose()?;
    let Built { binary, features, notices } = build(args, by_profile.as_deref())?;
    let suffix = if args.profile == RELEASE { String::new() } else { format!("-{}", args.profile) };
    let name = format!("bidtally-{}-{}{suffix}", env!("CARGO_PKG_VERSION"), target_of(&binary)?);
    let profile = format!("{}{}", args.profile, if args.pgo { ", profile-guided" } else { "" });
    let description = provenance::describe(&commit, &profile, &features, &binary)?;
    eprint!("{description}");

    let out = match &args.out {
        Some(out) => path::absolute(out)?,
        None => project::target_folder()?.join("dist"),
    };
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    // Beside the archive, so that a rename puts it in place whole.
    let stage = tempfile::tempdir_in(&out)?;
    contents::gather(&binary, &description, &notices, &stage.path().join(&name))?;
    let packed = pack(stage.path(), &name, args.profile == RELEASE)?;

    let file_name = format!("{name}.tar.gz");
    let (path, checksum) = (out.join(&file_name), out.join(format!("{file_name}.sha256")));
    fs::write(&checksum, format!("{}  {file_name}\n", sha256(&packed)?))?;
    fs::rename(packed, &path)?;
    Ok(Archive { path, checksum, top_folder: name })
}

struct Built {
    binary: PathBuf,
    features: Vec<String>,
    notices: String,
}

fn build(args: &Args, compiler_flag: Option<&str>) -> Result<Built> {
    let mut command = cargo(&["build", "--locked", "--package", "bidtally"]);
    command.args(["--profile", &args.profile]);
    if let Some(flag) = compiler_flag {
        // This form keeps a flag whole whatever spaces its path has.
        let others = std::env::var("RUSTFLAGS").unwrap_or_default();
        let flags: Vec<_> = others.split_whitespace().chain([flag]).collect();
        command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    }
    match &args.features {
        Some(list) => command.args(["--no-default-features", "--features", list]),
        None => command.arg("--all-features"),
    };
    let build = artifacts::build(&mut command)?;
    build.outcome?;
    let (ours, others): (Vec<_>, Vec<_>) = build.artifacts.into_iter().partition(Artifact::is_ours);
    let folders = others.iter().filter_map(|it| it.manifest_path.parent().map(Path::to_owned));
    let notices = notices::write(&folders.collect())?;
    let binary = ours.into_iter().find_map(|it| Some((it.executable?, it.features)));
    let (binary, features) = binary.context("cargo reported no binary")?;
    Ok(Built { binary, features, notices })
}

/// The host, unless cargo is configured with a target, which then names a folder above the binary.
fn target_of(binary: &Path) -> Result<String> {
    let above_profile = binary.ancestors().nth(2).context("the binary is in no target folder")?;
    if above_profile != project::target_folder()? {
        return Ok(above_profile.file_name().unwrap_or_default().to_string_lossy().into_owned());
    }
    let version = project::output(&mut cargo(&["-vV"]))?;
    let host = version.lines().find_map(|line| line.strip_prefix("host: "));
    Ok(host.context("`cargo -vV` names no host")?.to_owned())
}

/// The same files give the same bytes, whoever packs them and whenever.
fn pack(stage: &Path, top_folder: &str, is_release: bool) -> Result<PathBuf> {
    let committed_at = project::output(&mut git(&["log", "-1", "--format=%ct"]))?;
    let packed = stage.join("archive.tar.gz");
    let mut tar = Command::new("tar");
    tar.current_dir(stage).args(["--create", "--file", "archive.tar.gz", "--sort=name"]);
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--mode=u=rwX,go=rX"]);
    tar.arg(format!("--mtime=@{}", committed_at.trim()));
    // A dev binary is several times as large, and is packed only to be tested.
    tar.arg(format!("--use-compress-program=gzip -n -{}", if is_release { 9 } else { 1 }));
    project::run(tar.arg(top_folder)).context("packing needs GNU tar and gzip")?;
    Ok(packed)
}

fn sha256(path: &Path) -> Result<String> {
    let (mut file, mut hasher, mut block) = (File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut block)? {
            0 => return Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()),
            length => hasher.update(&block[..length]),
        }
    }
}
