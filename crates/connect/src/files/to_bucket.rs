//! The sink, in a bucket, which has no locks and no renames.
//!
//! # Writing a revision
//!
//! 1. The data is uploaded, short of the request that would give it its name.
//! 2. The window's hidden *claim* and its manifest are read, to look up its owner.
//! 3. The new manifest is put as the claim, if the claim is still as it was read.
//! 4. The data gets its name.
//! 5. The manifest is put, if it is still as it was read.
//!
//! A writer whose condition fails goes back to step 2, so of writers that race, one wins. The claim
//! stays for good: once removed, it could be made anew by a writer that had looked too early.
//! Only a writer that replaces a window in another number of parts removes any.

use std::io::{self, Write};

use bidtally_connector::{
    EventBatch, EventMark, Part, Presence, Revision, Sink, SinkError, Target, Weight,
};
use bidtally_rollup::Totals;

use super::bucket::{Address, Bucket, Seen, Upload, was_put};
use super::encoding::{Rows, Written};
use super::manifest::{self, Manifest};
use super::names::Names;
use super::owner::{Claim, Claims, Entry, Files};
use super::parts::Window;
use super::{Settings, failed, probe_name};

const MANIFEST_BYTES_MAX: usize = 1 << 20;
const ATTEMPTS_MAX: usize = 4;

pub(super) struct BucketSink {
    settings: Settings,
    bucket: Bucket,
    claims: Claims,
    is_joined: bool,
}

/// A window's latest claim, and the state of the objects that showed it.
struct Look {
    latest: Option<Claim>,
    /// See [`Window::claim`].
    stale_parts: u32,
    claim: Seen,
    manifest: Seen,
}

impl Sink for BucketSink {
    fn join(&mut self, _: Part) {
        self.is_joined = true;
    }

    fn connect(&mut self) -> Result<(), SinkError> {
        let (bucket, url, probe) = (&self.bucket, self.bucket.url_of(""), probe_name());
        bucket.walk(|_, _| false).map_err(failed("list", &url))?;
        bucket.put(&probe, "\n".into()).map_err(failed("write to", &url))?;
        let has_overwritten = was_put(bucket.put_if(&probe, "\n".into(), &None));
        let read = bucket.read(&probe, 1);
        bucket.remove(&probe).map_err(failed("remove", &bucket.url_of(&probe)))?;
        read.map_err(failed("read from", &url))?;
        let has_overwritten = has_overwritten.map_err(failed("make a conditional put to", &url))?;
        if has_overwritten && bucket.address.options.has_conditional_puts() {
            return Err(SinkError::Failed(format!(
                "{url} ignores conditional puts, so two writers could both win a window; \
                 if there is only one, set `options.conditional_put = \"disabled\"`"
            )));
        }
        Ok(())
    }

    fn identity(&mut self) -> Result<Option<String>, SinkError> {
        super::identity::read_or_make(&self.bucket)
    }

    fn check(&mut self, target: &Target) -> Result<(), SinkError> {
        let window = Window::find(&self.bucket, &self.settings, target)?;
        window.check(|names| Ok(look(&window, &mut self.claims, names)?.latest))
    }

    fn weigh(&mut self, target: &Target) -> Result<Weight, SinkError> {
        Window::find(&self.bucket, &self.settings, target)?.weigh(&mut self.claims)
    }

    fn presence(
        &mut self,
        target: &Target,
        number: u64,
        _: Option<&mut Totals>,
    ) -> Result<Presence, SinkError> {
        Window::find(&self.bucket, &self.settings, target)?.presence(number, self.is_joined)
    }

    fn has_events(&mut self, mark: &EventMark) -> Result<bool, SinkError> {
        Ok(self.bucket.fetch(&Names::of_mark(&self.settings, mark).manifest())?.is_some())
    }

    fn write(&mut self, revision: &Revision, totals: &mut Totals) -> Result<(), SinkError> {
        let &mut Self { ref settings, ref bucket, ref mut claims, is_joined } = self;
        let target = &revision.target;
        let window = &Window::find(bucket, settings, target)?;
        let names = window.names(target.part.index);
        let file = names.data_file(settings.keeps_versions.then_some(revision.number));
        let entry = &Entry { revision, is_joined, above: window.enter(claims, revision)? };
        // A look that has gone stale during the upload only fails its condition.
        let mut seen = look(window, claims, &names)?;
        entry.check(seen.latest.as_ref())?;

        let mut upload = Upload::new(bucket, &file);
        let written = stage(settings, Rows::Window(target, totals), &mut upload);
        let written = written.map_err(failed("write", &bucket.url_of(&file)))?;
        let manifest = Manifest::new(revision, window.naming, &file, written);
        let commit = Commit { window, entry, bucket, names: &names, file: &file, manifest };
        for _ in 0..ATTEMPTS_MAX {
            if commit.attempt(seen, &mut upload)? {
                return Ok(());
            }
            seen = look(window, claims, &names)?;
            entry.check(seen.latest.as_ref())?;
        }
        let url = bucket.url_of(&names.manifest());
        Err(SinkError::Failed(format!("cannot write {url}: its condition keeps failing")))
    }

    /// A batch's names hold its writer, so there is nothing to claim.
    fn write_events(&mut self, batch: &EventBatch) -> Result<(), SinkError> {
        let bucket = &self.bucket;
        let names = Names::free_for_batch(bucket, &self.settings, batch)?;
        let (file, last) = (names.data_file(None), names.manifest());
        let (data_url, url) = (bucket.url_of(&file), bucket.url_of(&last));
        if !self.settings.writes_again(batch)
            && bucket.read(&last, 1).map_err(failed("read", &url))?.is_some()
        {
            return Ok(());
        }
        let mut upload = Upload::new(bucket, &file);
        let written = stage(&self.settings, Rows::Events(batch), &mut upload);
        let written = written.map_err(failed("write", &data_url))?;
        upload.place(None).map_err(failed("write", &data_url))?;
        let json = manifest::of_batch(batch, &file, written);
        bucket.put(&last, json.into()).map(drop).map_err(failed("write", &url))
    }
}

impl BucketSink {
    pub fn new(settings: Settings, address: Address) -> Self {
        Self { settings, bucket: Bucket::new(address), claims: Claims::default(), is_joined: false }
    }
}

fn stage(settings: &Settings, rows: Rows, upload: &mut Upload) -> io::Result<Written> {
    let written = settings.encoding.write(rows, upload)?;
    upload.finish().map(|()| written)
}

fn look(window: &Window, claims: &mut Claims, names: &Names) -> Result<Look, SinkError> {
    let mut found = Vec::new();
    let mut read = |name: String, is_pending| -> Result<Seen, SinkError> {
        let Some((json, seen)) = window.files.fetch(&name)? else { return Ok(None) };
        found.push(Claim::of_manifest(window.files.show(&name), &json, is_pending));
        Ok(seen)
    };
    let (claim, manifest) = (read(names.claim(), true)?, read(names.manifest(), false)?);
    // A claim is pending only until the manifest says the same.
    if let [claim, last] = &found[..]
        && claim.manifest.has_same_data_as(&last.manifest)
    {
        found.remove(0);
    }
    let (latest, stale_parts) = window.claim(claims, names, found)?;
    Ok(Look { latest, stale_parts, claim, manifest })
}

/// Steps 3 to 5.
struct Commit<'a> {
    window: &'a Window<'a>,
    entry: &'a Entry<'a>,
    bucket: &'a Bucket,
    names: &'a Names,
    file: &'a str,
    manifest: Manifest,
}

impl Commit<'_> {
    /// Gives `false` if something has changed since the look.
    fn attempt(&self, look: Look, upload: &mut Upload) -> Result<bool, SinkError> {
        let (bucket, url) = (self.bucket, self.bucket.url_of(self.file));
        let data = bucket.look(self.file).map_err(failed("read", &url))?;
        let removes_data = data.is_some() && self.entry.removes_data(look.latest.as_ref());
        let (keeps_versions, mut delivered) = (self.window.settings.keeps_versions, None);
        if keeps_versions {
            let data_place = data.as_ref().map(|_| url.clone());
            delivered = self.entry.delivered_version(look.latest, &self.manifest, data_place)?;
        }
        let mut manifest = delivered.as_ref().unwrap_or(&self.manifest).clone();
        if !bucket.store_if(&self.names.claim(), manifest.to_json(), &look.claim)? {
            return Ok(false);
        }
        self.window.clear_parts(look.stale_parts)?;
        let placed = match (&delivered, &self.manifest.file) {
            (None, Some(_)) => upload.place(Some(&data)),
            // The revision that this one replaces had rows.
            (None, None) if removes_data => bucket.remove(self.file),
            _ => Ok(()),
        };
        let is_placed = was_put(placed).map_err(failed("write", &url))?;
        if self.entry.is_joined && !keeps_versions {
            manifest.tag = upload.tag.as_deref().map(bare_tag);
        }
        Ok(is_placed
            && bucket.store_if(&self.names.manifest(), manifest.to_json(), &look.manifest)?)
    }
}

/// Stores quote an ETag in some replies and not in others.
fn bare_tag(tag: &str) -> String {
    tag.trim_matches('"').to_owned()
}

impl Files for Bucket {
    fn show(&self, name: &str) -> String {
        self.url_of(name)
    }

    fn exists(&self, name: &str) -> io::Result<bool> {
        Ok(self.look(name)?.is_some())
    }

    fn names_in(&self, folder: &str) -> io::Result<Vec<String>> {
        self.list(folder)
    }

    fn folders_in(&self, folder: &str) -> io::Result<Vec<String>> {
        self.list_folders(folder)
    }

    fn copy(&self, name: &str, to: &mut dyn Write) -> io::Result<bool> {
        self.copy_out(name, to)
    }

    fn tag(&self, name: &str) -> io::Result<Option<String>> {
        Ok(self.look(name)?.map(|seen| bare_tag(&seen.e_tag.unwrap_or_default())))
    }

    fn fetch(&self, name: &str) -> Result<Option<(Vec<u8>, Seen)>, SinkError> {
        self.read(name, MANIFEST_BYTES_MAX).map_err(failed("read", &self.url_of(name)))
    }

    fn store_if(&self, name: &str, bytes: Vec<u8>, seen: &Seen) -> Result<bool, SinkError> {
        was_put(self.put_if(name, bytes.into(), seen)).map_err(failed("write", &self.url_of(name)))
    }

    fn discard(&self, name: &str) -> Result<(), SinkError> {
        self.remove(name).map_err(failed("remove", &self.url_of(name)))
    }

    fn claim_name(&self, names: &Names) -> String {
        names.claim()
    }

    fn was_cleared(&self, names: &Names) -> Result<bool, SinkError> {
        Ok(self.fetch(&names.claim())?.is_none())
    }
}
