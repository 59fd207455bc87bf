//! The thinner file that `--keep` writes beside a recording, and then puts in its place.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use heaplapse_collector::Home;
use rustix::fs::{AtFlags, CWD, linkat};
use tempfile::TempPath;

use super::{Custody, State, in_proc, remember};
use crate::record::output::{folder_of, hidden_beside};

pub(super) struct Draft {
    /// Its writer holds the other reference. An earlier draft's writer is the recording's by now.
    token: Rc<()>,
    file: File,
    /// `None` while it has none, so that it vanishes if `record` is killed.
    name: Option<TempPath>,
    written: u64,
    copy: Option<Vec<u8>>,
    has_made_room: bool,
}

impl Draft {
    fn beside(target: &Path) -> io::Result<Self> {
        let nameless = OpenOptions::new().write(true).custom_flags(libc::O_TMPFILE).open(folder_of(target));
        let (file, name) = match nameless {
            Ok(file) => (file, None),
            // Not on NFS.
            Err(_) => {
                let (file, name) = hidden_beside(target, |path| {
                    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
                })?
                .into_parts();
                (file, Some(name))
            }
        };
        Ok(Self {
            token: Rc::default(),
            file,
            name,
            written: 0,
            copy: Some(Vec::new()),
            has_made_room: false,
        })
    }

    /// On a full disk, the recording itself comes first. Returns whether that has freed anything.
    pub(super) fn make_room(&mut self) -> bool {
        !std::mem::replace(&mut self.has_made_room, true) && self.file.set_len(0).is_ok()
    }

    fn check(&self) -> io::Result<()> {
        if self.has_made_room { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
}

const ACCESS_LIST: &str = "system.posix_acl_access";

/// With such a list, the mode's bits for the group are only a mask, and alone they would admit the whole group.
fn copy_access_list(from: &File, to: &File) -> io::Result<()> {
    let mut list = vec![0; 1 << 16];
    match rustix::fs::fgetxattr(from, ACCESS_LIST, &mut list[..]) {
        Ok(length) => {
            rustix::fs::fsetxattr(to, ACCESS_LIST, &list[..length], rustix::fs::XattrFlags::empty())?
        }
        // The folder may have given the draft one.
        Err(_) => _ = rustix::fs::fremovexattr(to, ACCESS_LIST),
    }
    Ok(())
}

impl State {
    /// It may have been moved.
    fn present_name(&self) -> io::Result<PathBuf> {
        let home = self.home.clone().filter(|home| self.is_at(home));
        home.or_else(|| self.new_name())
            .ok_or_else(|| io::Error::other("it has been removed or written over"))
    }
}

impl Home for Custody {
    fn read(&mut self) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(File::open(in_proc(&self.0.borrow().file))?))
    }

    fn begin_draft(&mut self) -> io::Result<Box<dyn Write>> {
        let state = &mut *self.0.borrow_mut();
        let (draft, old) = (Draft::beside(&state.present_name()?)?, state.file.metadata()?);
        // Only root can give a file away, and some file systems have no permissions to set.
        let _ = fchown(&draft.file, Some(old.uid()), None);
        let has_group = fchown(&draft.file, None, Some(old.gid())).is_ok();
        copy_access_list(&state.file, &draft.file)?;
        // What one group may do must not pass to another.
        let mode = old.mode() & if has_group { 0o7777 } else { 0o7707 };
        let _ = draft.file.set_permissions(Permissions::from_mode(mode));
        let token = Rc::clone(&state.draft.insert(draft).token);
        Ok(Box::new(Successor { custody: self.clone(), token }))
    }

    fn adopt_draft(&mut self) -> io::Result<()> {
        let state = &mut *self.0.borrow_mut();
        let draft = state.draft.take().ok_or(io::ErrorKind::NotFound)?;
        draft.check()?;
        // Or a crash of the machine could leave the new name without its contents.
        draft.file.sync_data()?;
        let target = state.present_name()?;
        let link = |path: &Path| Ok(linkat(CWD, in_proc(&draft.file), CWD, path, AtFlags::SYMLINK_FOLLOW)?);
        let name = match draft.name {
            Some(name) => name,
            None => hidden_beside(&target, link)?.into_temp_path(),
        };
        // A descriptor that was opened by name follows the file when that is moved.
        let file = OpenOptions::new().append(true).open(&name)?;
        name.persist(target)?;
        state.file = file;
        state.written = draft.written;
        state.copy = draft.copy;
        Ok(())
    }

    fn discard_draft(&mut self) {
        self.0.borrow_mut().draft = None;
    }
}

/// Writes to the draft, and once that has been adopted, to the recording.
struct Successor {
    custody: Custody,
    token: Rc<()>,
}

impl Write for Successor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(draft) = &mut self.custody.0.borrow_mut().draft
            && Rc::ptr_eq(&draft.token, &self.token)
        {
            draft.check()?;
            let length = draft.file.write(bytes)?;
            draft.written += length as u64;
            remember(&mut draft.copy, &bytes[..length]);
            return Ok(length);
        }
        self.custody.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};

    use super::*;

    #[test]
    #[ignore = "needs a file system with access lists"]
    fn a_draft_gets_the_recordings_access_list_and_no_other() {
        // The owner may write, one other user may read, and the group may do nothing.
        let entries = [
            (1u16, 6u16, u32::MAX),
            (2, 4, rustix::process::getuid().as_raw()),
            (4, 0, u32::MAX),
            (16, 4, u32::MAX),
            (32, 0, u32::MAX),
        ];
        let mut list = 2u32.to_le_bytes().to_vec();
        for (tag, rights, id) in entries {
            list.extend([&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat());
        }
        let [listed, plain, draft] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        fsetxattr(&listed, ACCESS_LIST, &list, XattrFlags::empty()).unwrap();
        let after_copying = |from: &File| {
            copy_access_list(from, &draft).unwrap();
            let mut found = [0; 64];
            fgetxattr(&draft, ACCESS_LIST, &mut found[..]).ok().map(|length| found[..length].to_vec())
        };
        assert_eq!([after_copying(&listed), after_copying(&plain)], [Some(list), None]);
    }
}
