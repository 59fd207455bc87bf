//! Split DWARF: a unit's entries stand in a `.dwo` file, or in a `.dwp` package of them.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{DwarfPackage, DwoId, Reader, UnitType};

use super::units::Unit;
use super::{Sections, load};
use crate::elf::Elf;
use crate::root::Root;
use crate::search::folders_of;
use crate::section::{Meter, Section};

/// Charged for each open `.dwo` file, so that the memory budget also limits descriptors.
const OPEN_FILE_BYTES: usize = 256 << 10;

pub(super) struct SplitFiles {
    module: PathBuf,
    debug_file: PathBuf,
    debug_dirs: Vec<PathBuf>,
    packages: OnceCell<Vec<DwarfPackage<Section>>>,
    meter: Meter,
}

impl SplitFiles {
    pub(super) fn new(module: &Path, debug_file: &Path, debug_dirs: &[PathBuf], meter: &Meter) -> Self {
        Self {
            module: module.to_owned(),
            debug_file: debug_file.to_owned(),
            debug_dirs: debug_dirs.to_vec(),
            packages: OnceCell::new(),
            meter: meter.clone(),
        }
    }

    /// `None` where `skeleton` is a whole unit, or the rest of it is not found.
    pub(super) fn unit_for(&self, skeleton: &Unit, root: Option<&Root>) -> Option<Unit> {
        let id = skeleton.parsed.dwo_id?;
        let packaged = self
            .packages(root)
            .iter()
            .find_map(|package| unit_with_id(package.find_cu(id, &skeleton.sections).ok()??, id));
        let mut unit = packaged.or_else(|| {
            let paths = self.dwo_paths(skeleton, root).into_iter();
            let mut files = paths.flat_map(|path| Elf::open_both(path, root));
            files.find_map(|file| self.unit_in(&file, skeleton, id))
        })?;
        unit.parsed.copy_relocated_attributes(&skeleton.parsed);
        Some(unit)
    }

    fn unit_in(&self, dwo: &Elf, skeleton: &Unit, id: DwoId) -> Option<Unit> {
        self.meter.add(OPEN_FILE_BYTES);
        // GCC gives each type unit a section of its own, under the same name.
        let info = dwo.sections(".debug_info.dwo", &self.meter).find(|info| {
            let mut headers = gimli::DebugInfo::from(info.clone()).units();
            std::iter::from_fn(|| headers.next().ok()?).any(|header| has_code(&header))
        })?;
        let mut sections = load(dwo, &self.meter, gimli::SectionId::dwo_name);
        sections.debug_info = info.into();
        sections.make_dwo(&skeleton.sections);
        unit_with_id(sections, id)
    }

    fn packages(&self, root: Option<&Root>) -> &[DwarfPackage<Section>] {
        self.packages.get_or_init(|| {
            let mut name = self.module.file_name().unwrap_or_default().to_owned();
            name.push(".dwp");
            let files =
                self.folders(root).into_iter().flat_map(|folder| Elf::open_both(folder.join(&name), root));
            let packages = files.filter_map(|file| {
                let section = |id: gimli::SectionId| {
                    let section = id.dwo_name().and_then(|name| file.section(name, &self.meter));
                    Ok::<_, gimli::Error>(section.unwrap_or_default())
                };
                DwarfPackage::load(section, Section::default()).ok()
            });
            packages.collect()
        })
    }

    fn dwo_paths(&self, skeleton: &Unit, root: Option<&Root>) -> Vec<PathBuf> {
        let unit = skeleton.get();
        let path = |string: &Section| Some(PathBuf::from(OsStr::from_bytes(&string.to_slice().ok()?)));
        let name = unit.dwo_name().ok().flatten().and_then(|name| path(&unit.attr_string(name).ok()?));
        let Some(name) = name else { return Vec::new() };
        let mut paths = vec![unit.comp_dir.as_ref().and_then(path).unwrap_or_default().join(&name)];
        for folder in self.folders(root) {
            paths.extend([folder.join(&name), folder.join(name.file_name().unwrap_or_default())]);
        }
        paths
    }

    fn folders(&self, root: Option<&Root>) -> Vec<PathBuf> {
        let beside = [&self.module, &self.debug_file].into_iter().flat_map(|file| folders_of(file, root));
        let mut folders: Vec<PathBuf> = beside.chain(self.debug_dirs.iter().cloned()).collect();
        folders.dedup();
        folders
    }
}

fn has_code(header: &gimli::UnitHeader<Section>) -> bool {
    !matches!(header.type_(), UnitType::Type { .. } | UnitType::SplitType { .. })
}

#[expect(clippy::arc_with_non_send_sync, reason = "gimli links sections by `Arc`")]
fn unit_with_id(sections: Sections, id: DwoId) -> Option<Unit> {
    let mut headers = sections.units();
    let headers = std::iter::from_fn(|| headers.next().ok()?).filter(has_code);
    let parsed =
        headers.filter_map(|header| sections.unit(header).ok()).find(|unit| unit.dwo_id == Some(id))?;
    Some(Unit::new(Arc::new(sections), parsed))
}
