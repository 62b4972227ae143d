//! The `files` sink: a data file and a manifest for each window, in a folder.
//!
//! # Writing a revision
//!
//! 1. The data is written to a staging file. Any number of writers do this at once.
//! 2. The manifests' folder is locked, and the window's owner is looked up.
//! 3. The new manifest goes in under a hidden, *pending* name. This claims the window.
//! 4. The data file gets its name.
//! 5. The pending manifest gets its name.
//!
//! Each step is durable before the next. So a visible file is always whole, a manifest never comes
//! before its data, and after a crash at any step the writer can prove that the data file is its
//! own. Data files are never read, so a loader may take them away.

mod encode;
mod manifest;
mod names;
mod owner;
mod settings;
mod staging;
#[cfg(test)]
mod tests;

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use bidtally_engine::{Revision, Sink, SinkError, Target};
use bidtally_expr::format_time;
use bidtally_rollup::Totals;
use bidtally_store::Disk;

pub use encode::{Csv, Format};
use manifest::Manifest;
use names::Names;
use owner::{Claim, Claims, exists};
pub(crate) use settings::Settings;
use staging::Staging;

pub(crate) fn sink(
    opening: &mut crate::SinkOpening,
) -> Result<crate::OpenSink, bidtally_plan::ConfigError> {
    let settings = Settings::read(&mut opening.section)?;
    Ok(crate::OpenSink {
        place: settings.place(),
        destination: settings.absolute_folder().display().to_string(),
        wants: bidtally_engine::Wants::default(),
        sink: Box::new(FilesSink::new(settings, opening.disk.clone())),
    })
}

pub(crate) fn source(
    opening: &mut crate::SourceOpening,
) -> Result<crate::OpenSource, bidtally_plan::ConfigError> {
    Err(opening.section.error("type", "not supported yet"))
}

pub(crate) struct FilesSink {
    settings: Settings,
    disk: Arc<dyn Disk>,
    claims: Claims,
}

impl Sink for FilesSink {
    fn connect(&mut self) -> Result<(), SinkError> {
        Ok(())
    }

    fn check(&mut self, target: &Target) -> Result<(), SinkError> {
        match self.claim(target, &Names::new(&self.settings.folder, target))? {
            Some(claim) if claim.manifest.writer != target.writer => Err(claim.taken()),
            _ => Ok(()),
        }
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        let disk = self.disk.clone();
        let names = Names::new(&self.settings.folder, &revision.target);
        let version = self.settings.keeps_versions.then_some(revision.number);
        let file = names.data_file(version, self.settings.format.extension());
        let data_path = self.settings.folder.join(&file);
        // Only to spare the work: what counts is the same look under the lock.
        self.yielding_claim(revision, &names)?;

        let staging = Staging::lock(&*disk, &self.settings.folder)?;
        let staged = self.stage(&staging, revision, totals, file);
        let mut manifest = staged.map_err(failed("write", &data_path))?;

        let folder = &names.manifest_folder;
        disk.create_folder(folder).map_err(failed("create", folder))?;
        let _lock = disk.lock(folder, true).map_err(failed("lock", folder))?;
        let claim = self.yielding_claim(revision, &names)?;
        let mut is_delivered = false;
        if self.settings.keeps_versions {
            // A version is put in place once, even if a loader has taken it away since.
            let is_there = exists(&*disk, &data_path)?;
            let same_file = claim.filter(|claim| {
                claim.manifest.revision == revision.number && claim.manifest.file == manifest.file
            });
            match same_file {
                Some(claim) if is_there || !claim.is_pending => {
                    manifest = Manifest { closed: revision.closed, ..claim.manifest };
                    is_delivered = true;
                }
                None if is_there => {
                    let place = data_path.display().to_string();
                    return Err(SinkError::Taken { revision: revision.number, place });
                }
                _ => {}
            }
        }

        let pending = names.pending_manifest();
        staging.write_manifest(&manifest.to_json()).map_err(failed("write", &names.manifest()))?;
        if is_delivered {
            // The attempt that renamed it may have stopped short of this.
            self.sync_if_there(&names.data_folder)?;
            if exists(&*disk, &pending)? {
                self.rename(&pending, &names.manifest(), folder)?;
            }
            return self.rename(&staging.manifest, &names.manifest(), folder);
        }
        self.rename(&staging.manifest, &pending, folder)?;
        self.place_data(&staging, &manifest, &data_path, &names.data_folder)?;
        self.rename(&pending, &names.manifest(), folder)
    }
}

impl FilesSink {
    pub fn new(settings: Settings, disk: Arc<dyn Disk>) -> Self {
        Self { settings, disk, claims: Claims::default() }
    }

    fn claim(&mut self, target: &Target, names: &Names) -> Result<Option<Claim>, SinkError> {
        let Settings { folder, format, .. } = &self.settings;
        let usual_file = folder.join(names.data_file(None, format.extension()));
        self.claims.find(&*self.disk, &target.rollup.name, names, &usual_file)
    }

    /// The window's claim, which it is an error for the revision not to prevail over.
    fn yielding_claim(
        &mut self,
        revision: &Revision,
        names: &Names,
    ) -> Result<Option<Claim>, SinkError> {
        let Some(claim) = self.claim(&revision.target, names)? else { return Ok(None) };
        let prevails = if claim.manifest.writer == revision.target.writer {
            revision.number >= claim.manifest.revision
        } else {
            revision.replace && revision.number > claim.manifest.revision
        };
        if prevails { Ok(Some(claim)) } else { Err(claim.taken()) }
    }

    /// Writes the data to the staging folder, and describes it.
    fn stage(
        &self,
        staging: &Staging,
        revision: &Revision,
        totals: &mut Totals,
        file: String,
    ) -> io::Result<Manifest> {
        let Target { rollup, window, writer } = revision.target;
        let format = self.settings.format;
        let (rows, sha256) = staging.write_data(|out| {
            out.write_all(&format.header(rollup))?;
            format.write_rows(rollup, window, totals, out)
        })?;
        Ok(Manifest {
            rollup: rollup.name.clone(),
            window_start: format_time(window),
            window_end: format_time(rollup.windows.containing(window).end),
            file: (rows > 0).then_some(file),
            revision: revision.number,
            rows,
            sha256: (rows > 0).then_some(sha256),
            closed: revision.closed,
            part: 0,
            parts: 1,
            waiting_for: Vec::new(),
            writer: writer.to_owned(),
        })
    }

    fn place_data(
        &self,
        staging: &Staging,
        manifest: &Manifest,
        path: &Path,
        folder: &Path,
    ) -> Result<(), SinkError> {
        if manifest.file.is_some() {
            self.disk.create_folder(folder).map_err(failed("create", folder))?;
            return self.rename(&staging.data, path, folder);
        }
        // The revision that this one replaces may have had rows.
        match self.disk.remove(path) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(failed("remove", path)(error)),
            _ => self.sync_if_there(folder),
        }
    }

    /// Renames a file into `folder`, durably.
    fn rename(&self, from: &Path, to: &Path, folder: &Path) -> Result<(), SinkError> {
        self.disk.rename(from, to).map_err(failed("write", to))?;
        self.disk.sync_folder(folder).map_err(failed("sync", folder))
    }

    fn sync_if_there(&self, folder: &Path) -> Result<(), SinkError> {
        match self.disk.sync_folder(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            synced => synced.map_err(failed("sync", folder)),
        }
    }
}

/// Adds to an error what was being done, and to which path.
fn failed<'a>(verb: &'a str, path: &'a Path) -> impl FnOnce(io::Error) -> SinkError + 'a {
    move |error| SinkError::Failed(format!("cannot {verb} {}: {error}", path.display()))
}
