//! Takes, clears and checks a window that a cluster writes in parts. Folders and buckets share this.
//!
//! Parts wait for one another only while one of them clears, and then not for long. So a writer
//! that was paused may put a file anywhere, at any time. [`Window::presence`] finds what it has done.

use bidtally_connector::{Part, Presence, Revision, SinkError, Target};

use super::marker::{MARKER_VERSION, Marker, PATIENCE, parts_in_use};
use super::names::Names;
use super::naming::Naming;
use super::owner::{Claim, Claims, Files, claims_on, latest_of, manifest_at};
use super::{Settings, failed};

const ATTEMPTS_MAX: usize = 8;

/// One part of one window, in one place.
pub(super) struct Window<'a> {
    pub files: &'a dyn Files,
    pub settings: &'a Settings,
    pub target: &'a Target<'a>,
    pub naming: Naming,
}

impl<'a> Window<'a> {
    pub fn find(
        files: &'a dyn Files,
        settings: &'a Settings,
        target: &'a Target,
    ) -> Result<Self, SinkError> {
        Ok(Self { files, settings, target, naming: Naming::find(files, settings, target)? })
    }

    /// Of the claims that were `found` on the part, gives the one to go by. For a writer of the
    /// whole window that covers all parts, and it also gives how many it must
    /// [clear](Self::clear_parts).
    pub fn claim(
        &self,
        claims: &mut Claims,
        names: &Names,
        found: Vec<Claim>,
    ) -> Result<(Option<Claim>, u32), SinkError> {
        if self.target.part.count > 1 {
            return Ok((latest_of(found), 0));
        }
        let mut first = claims.latest(self.files, self.target, 0, names, found)?;
        if first.as_ref().is_some_and(|first| first.manifest.writer.is_empty()) {
            // A data file may have got its claim since the look.
            first = self.latest_claim(0)?.filter(|late| !late.manifest.writer.is_empty()).or(first);
        }
        let marker = self.marker()?.map(|(marker, _)| marker);
        let parts = parts_in_use(marker.as_ref(), first.as_ref());
        if marker.is_none() && parts == 1 {
            return Ok((first, 0));
        }
        let owner = self.owner(marker.as_ref(), first);
        let is_split = owner.as_ref().is_some_and(|owner| owner.manifest.parts > 1);
        Ok((if is_split { self.with_highest_revision(owner, parts)? } else { owner }, parts))
    }

    /// Removes all that a cluster wrote but its first part, which the whole window replaces.
    pub fn clear_parts(&self, parts: u32) -> Result<(), SinkError> {
        if parts == 0 {
            return Ok(());
        }
        (1..parts).try_for_each(|index| self.remove_part(index))?;
        self.files.discard(&self.names(0).marker())
    }

    /// The claim on the window that a writer of one part has to go by.
    pub fn claim_on_parts(&self) -> Result<Option<Claim>, SinkError> {
        let marker = self.marker()?.map(|(marker, _)| marker);
        Ok(self.owner(marker.as_ref(), self.latest_claim(0)?))
    }

    /// See [`Sink::check`](bidtally_connector::Sink::check). `look` finds the claim on a window
    /// that is written in one part.
    pub fn check(
        &self,
        look: impl FnOnce(&Names) -> Result<Option<Claim>, SinkError>,
    ) -> Result<(), SinkError> {
        let claim = if self.target.part.count == 1 {
            look(&self.names(0))?
        } else {
            self.claim_on_parts()?
        };
        let theirs = claim.filter(|claim| !claim.is_of(self.target));
        theirs.map_or(Ok(()), |claim| Err(claim.taken(self.target)))
    }

    /// Makes the window this writer's, if it writes several parts. Gives the highest revision that
    /// anyone else has had there.
    pub fn enter(&self, claims: &mut Claims, revision: &Revision) -> Result<u64, SinkError> {
        if self.target.part.count == 1 {
            return Ok(0);
        }
        let (names, mut turn) = (self.names(0), None);
        for _ in 0..ATTEMPTS_MAX {
            let (marker, seen) = self.settled_marker()?.unzip();
            let first = match marker {
                Some(_) => self.latest_claim(0)?,
                None => self.first_claim_of_any_origin(claims)?,
            };
            let parts = parts_in_use(marker.as_ref(), first.as_ref());
            let owner = self.owner(marker.as_ref(), first);
            let theirs = owner.filter(|owner| !owner.is_of(self.target));
            let ours = marker.as_ref().filter(|marker| self.is_ours(marker));
            if let Some(Marker { above, clearing: 0, .. }) = ours.filter(|_| theirs.is_none()) {
                return Ok(*above);
            }
            let theirs = self.with_highest_revision(theirs, parts)?;
            // What was just read may be the work of a part that has entered since.
            if self.marker()?.map(|(marker, _)| marker) != marker {
                continue;
            }
            if let Some(theirs) = theirs.as_ref().filter(|theirs| !theirs.yields_to(revision)) {
                self.withdraw(theirs, false)?;
                return Err(theirs.taken(self.target));
            }
            let must_clear = theirs.is_some() || marker.is_some();
            if must_clear && turn.is_none() {
                turn = Some(self.files.take_turn(&names.manifest_folder, PATIENCE)?);
                continue;
            }
            let above = theirs.map_or(0, |theirs| theirs.manifest.revision);
            let new = Marker {
                version: MARKER_VERSION,
                writer: self.target.writer.into(),
                parts: self.target.part.count,
                above: above.max(ours.map_or(0, |ours| ours.above)),
                clearing: if must_clear { parts } else { 0 },
                timezone: self.naming.timezone(self.target.rollup),
            };
            if self.put_marker(&new, &seen.flatten())? {
                return self.finish_clearing(&new).map(|()| new.above);
            }
        }
        let place = self.files.show(&names.marker());
        Err(SinkError::Failed(format!("cannot write {place}: others keep changing it")))
    }

    /// See [`Sink::presence`](bidtally_connector::Sink::presence).
    pub fn presence(&self, number: u64, is_joined: bool) -> Result<Presence, SinkError> {
        let Some(owner) = self.claim_on_parts()? else { return Ok(Presence::Removed) };
        if !owner.is_of(self.target) {
            return self.withdraw(&owner, true).map(|()| Presence::Intact);
        }
        let (files, names) = (self.files, self.names(self.target.part.index));
        let stored = manifest_at(files, &names.manifest(), false)?;
        let Some(Claim { manifest, .. }) = stored.filter(|own| own.is_of(self.target)) else {
            return Ok(Presence::Missing);
        };
        let file = names.data_file(None);
        let is_intact = if !is_joined {
            // A lone node has no former owner, so a higher revision is from a write of its own.
            manifest.revision >= number
        } else if manifest.revision != number || self.settings.keeps_versions {
            manifest.revision == number
        } else {
            match files.tag(&file).map_err(failed("read", &files.show(&file)))? {
                Some(tag) => manifest.file.is_some() && manifest.tag.is_none_or(|own| own == tag),
                None => manifest.file.is_none() || !files.was_cleared(&names)?,
            }
        };
        Ok(if is_intact { Presence::Intact } else { Presence::Damaged })
    }

    pub fn names(&self, index: u32) -> Names {
        let part = Part { index, ..self.target.part };
        Names::of_window(self.settings, &Target { part, ..*self.target }, self.naming)
    }

    pub fn latest_claim(&self, index: u32) -> Result<Option<Claim>, SinkError> {
        claims_on(self.files, &self.names(index)).map(latest_of)
    }

    /// On part 0 or else on this part, where a data file with no manifest is a claim too.
    fn first_claim_of_any_origin(&self, claims: &mut Claims) -> Result<Option<Claim>, SinkError> {
        let mut look = |index| {
            let names = self.names(index);
            let found = claims_on(self.files, &names)?;
            claims.latest(self.files, self.target, index, &names, found)
        };
        match look(0)? {
            None if self.target.part.index > 0 => look(self.target.part.index),
            first => Ok(first),
        }
    }

    fn with_highest_revision(
        &self,
        owner: Option<Claim>,
        parts: u32,
    ) -> Result<Option<Claim>, SinkError> {
        let Some(mut owner) = owner else { return Ok(None) };
        for index in 0..parts {
            let Some(claim) = self.latest_claim(index)? else { continue };
            if claim.manifest.revision > owner.manifest.revision && !claim.is_of(self.target) {
                (owner.manifest.revision, owner.place) = (claim.manifest.revision, claim.place);
            }
        }
        Ok(Some(owner))
    }

    fn finish_clearing(&self, marker: &Marker) -> Result<(), SinkError> {
        if marker.clearing == 0 {
            return Ok(());
        }
        for index in 0..marker.clearing {
            if !self.latest_claim(index)?.is_some_and(|claim| claim.is_of(self.target)) {
                self.remove_part(index)?;
            }
        }
        if let Some((_, seen)) = self.marker()?.filter(|(stored, _)| stored == marker) {
            self.put_marker(&Marker { clearing: 0, ..marker.clone() }, &seen)?;
        }
        Ok(())
    }

    /// Removes this part if it landed after someone else had replaced the window. Under a name
    /// that the new owner has a use for, that is left to the new owner. A data file with no claim
    /// is this part's only if it `has_written` there.
    pub fn withdraw(&self, owner: &Claim, has_written: bool) -> Result<(), SinkError> {
        let index = self.target.part.index;
        let is_stray = !owner.manifest.writer.is_empty()
            && index >= owner.manifest.parts.max(1)
            && self.latest_claim(index)?.map_or(has_written, |claim| claim.is_of(self.target));
        if is_stray { self.remove_part(index) } else { Ok(()) }
    }

    /// Removes the data first. A removal that comes too late then shows, and is not taken for a
    /// loader's.
    fn remove_part(&self, index: u32) -> Result<(), SinkError> {
        let names = self.names(index);
        let files = [names.data_file(None), self.files.claim_name(&names), names.manifest()];
        files.iter().try_for_each(|name| self.files.discard(name))
    }
}
