//! A repository whose one commit is a working tree as it stands.
//!
//! It needs none of the checkout's history, so a shallow or detached one will do.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;

use crate::project::{self, git};

/// Dropping it removes cargo's clones of it.
pub struct Snapshot {
    repository: PathBuf,
    name: String,
}

impl Snapshot {
    /// Commits every file of `tree` that it does not ignore, to a new repository in `folder`.
    pub fn take(tree: &Path, folder: &Path) -> Result<Snapshot> {
        // Cargo names its clones after this, so it must be no other repository's name.
        let name = format!("bidtally-snapshot-{:016x}", fastrand::u64(..));
        let repository = folder.join(&name);
        project::output(git(&["init", "--quiet", "--bare"]).arg(&repository))?;
        let in_snapshot = |arguments: &[&str]| {
            let mut command = git(&["-c", "user.name=xtask", "-c", "user.email=xtask@localhost"]);
            command.env("GIT_DIR", &repository).env("GIT_WORK_TREE", tree).current_dir(tree);
            project::output(command.args(arguments)).map(|text| text.trim().to_owned())
        };
        in_snapshot(&["add", "--all"])?;
        // Unlike `git commit`, these neither sign nor run the user's commit hooks.
        let files = in_snapshot(&["write-tree"])?;
        let commit = in_snapshot(&["commit-tree", "-m", "Snapshot", &files])?;
        in_snapshot(&["update-ref", "HEAD", &commit])?;
        Ok(Snapshot { repository, name })
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.repository.display())
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
        let Some(cargo_home) = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo"))) else {
            return;
        };
        let list = |cache| fs::read_dir(cargo_home.join(cache)).into_iter().flatten().flatten();
        for clone in list("git/db").chain(list("git/checkouts")) {
            if clone.file_name().to_string_lossy().starts_with(&self.name) {
                fs::remove_dir_all(clone.path()).ok();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_the_uncommitted_changes_of_a_shallow_detached_checkout() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (source, tree) = (folder.path().join("source"), folder.path().join("tree"));
        let run = |place: &Path, line: &str| {
            project::output(git(&[]).args(line.split(' ')).current_dir(place))
        };
        fs::create_dir(&source)?;
        for (name, text) in [(".gitignore", "ignored"), ("changed", "old"), ("deleted", "old")] {
            fs::write(source.join(name), text)?;
        }
        let first = Snapshot::take(&source, folder.path())?;
        project::output(git(&["clone", "--quiet", "--depth=1", &first.url()]).arg(&tree))?;
        run(&tree, "checkout --quiet --detach")?;
        fs::remove_file(tree.join("deleted"))?;
        for name in ["added", "changed", "ignored"] {
            fs::write(tree.join(name), "new")?;
        }
        let status = run(&tree, "status --porcelain")?;

        let second = Snapshot::take(&tree, folder.path())?;
        let names = run(&second.repository, "ls-tree --name-only HEAD")?;
        assert_eq!(names, ".gitignore\nadded\nchanged\n");
        assert_eq!(run(&second.repository, "show HEAD:changed")?, "new");
        assert_eq!(run(&tree, "status --porcelain")?, status);
        Ok(())
    }
}
