//! Finds the file that holds a module's debug information.

use std::cell::OnceCell;
use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::debuginfod::Debuginfod;
use crate::elf::Elf;
use crate::root::Root;

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";
/// How many entries of each of the user's folders are looked at for a build id.
const MAX_SCANNED: usize = 50_000;

/// The places in which debug files are looked for.
pub struct Search {
    debug_dirs: Vec<PathBuf>,
    debuginfod: Option<Debuginfod>,
    /// Every ELF file below `debug_dirs`, listed when the usual names first fail.
    by_build_id: OnceCell<HashMap<Vec<u8>, Vec<PathBuf>>>,
}

impl Search {
    /// The system's debug folder and the module's own folder are always searched.
    pub fn new(debug_dirs: Vec<PathBuf>, debuginfod: Option<Debuginfod>) -> Self {
        Self { debug_dirs, debuginfod, by_build_id: OnceCell::new() }
    }

    pub fn debug_dirs(&self) -> &[PathBuf] {
        &self.debug_dirs
    }

    /// Why a debuginfod server was given up, if one was.
    pub fn failure(&self) -> Option<String> {
        Some(format!("debuginfod failed: {}", self.debuginfod.as_ref()?.failure()?))
    }

    /// A file of the same build with DWARF, or else one with a symbol table.
    ///
    /// `link` is the name and CRC in the module's `.gnu_debuglink`.
    pub(crate) fn debug_file(
        &self,
        module: &Path,
        build_id: &[u8],
        link: Option<(Vec<u8>, u32)>,
        root: Option<&Root>,
    ) -> Option<Elf> {
        let is_same_build = |file: &Elf| {
            if build_id.is_empty() || file.build_id.is_empty() {
                link.as_ref().is_some_and(|(_, crc)| file.crc() == Some(*crc))
            } else {
                file.build_id == build_id
            }
        };
        let named = self.by_name(module, link.as_ref().map(|(name, _)| OsStr::from_bytes(name)), root);
        let mut without_dwarf = None;
        for file in self.candidates(build_id, named, root).filter(is_same_build) {
            if file.has_dwarf() {
                return Some(file);
            }
            without_dwarf = without_dwarf.or(Some(file).filter(Elf::has_symtab));
        }
        without_dwarf
    }

    /// The `dwz` file that `file` refers to.
    pub(crate) fn supplement(&self, file: &Elf, root: Option<&Root>) -> Option<Elf> {
        let (link, build_id) = file.supplement_link().filter(|(_, build_id)| !build_id.is_empty())?;
        let link = Path::new(OsStr::from_bytes(&link));
        let named = folders_of(&file.path, root).iter().map(|folder| folder.join(link)).collect();
        self.candidates(&build_id, named, root).find(|file| file.build_id == build_id)
    }

    /// Cheapest first, and lazily: the scan and the download happen only if they are reached.
    fn candidates(
        &self,
        build_id: &[u8],
        named: Vec<PathBuf>,
        root: Option<&Root>,
    ) -> impl Iterator<Item = Elf> {
        let id = Some(build_id).filter(|id| id.len() >= 2).into_iter();
        let by_id = id.clone().flat_map(|id| {
            let file = format!(".build-id/{}/{}.debug", hex(&id[..1]), hex(&id[1..]));
            self.stores().map(move |store| store.join(&file))
        });
        let scanned = id.clone().flat_map(|id| self.scan().get(id).into_iter().flatten().cloned());
        let fetched = id.filter_map(|id| self.debuginfod.as_ref()?.fetch(id));
        let usual = by_id.chain(named).flat_map(move |path| Elf::open_both(path, root));
        usual.chain(scanned.filter_map(|path| Elf::open(&path))).chain(fetched)
    }

    fn stores(&self) -> impl Iterator<Item = &Path> {
        self.debug_dirs.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DEBUG_DIR)])
    }

    fn by_name(&self, module: &Path, link: Option<&OsStr>, root: Option<&Root>) -> Vec<PathBuf> {
        let mut suffixed = module.file_name().unwrap_or_default().to_owned();
        suffixed.push(".debug");
        let mut names: Vec<OsString> = link.map(OsStr::to_owned).into_iter().chain([suffixed]).collect();
        names.dedup();
        let mut folders = self.debug_dirs.clone();
        for folder in folders_of(module, root) {
            folders
                .extend(self.stores().map(|store| store.join(folder.strip_prefix("/").unwrap_or(&folder))));
            folders.extend([folder.join(".debug"), folder]);
        }
        names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name))).collect()
    }

    fn scan(&self) -> &HashMap<Vec<u8>, Vec<PathBuf>> {
        self.by_build_id.get_or_init(|| {
            let mut found: HashMap<_, Vec<_>> = HashMap::new();
            for file in self
                .debug_dirs
                .iter()
                .flat_map(|folder| files_below(folder))
                .filter_map(|path| Elf::open(&path))
            {
                found.entry(file.build_id).or_default().push(file.path);
            }
            found
        })
    }
}

/// Nearest first. Links to folders are not followed, as they may form a cycle.
fn files_below(root: &Path) -> Vec<PathBuf> {
    let (mut files, mut folders) = (vec![root.to_owned()], VecDeque::from([root.to_owned()]));
    let mut room = MAX_SCANNED;
    while let Some(folder) = folders.pop_front() {
        for entry in folder.read_dir().into_iter().flatten().flatten().take(room) {
            room -= 1;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push_back(entry.path());
            } else {
                files.push(entry.path());
            }
        }
    }
    files
}

/// The folder of a file as it was named, and with links resolved: for us, and for the program.
pub(crate) fn folders_of(file: &Path, root: Option<&Root>) -> Vec<PathBuf> {
    let mut paths = vec![Some(file.to_owned()), file.canonicalize().ok()];
    if let Some(root) = root {
        let inner = root.inner(file);
        paths.extend([Some(inner.clone()), root.canonicalize(&inner)]);
    }
    let mut folders: Vec<PathBuf> =
        paths.iter().flatten().filter_map(|path| Some(path.parent()?.into())).collect();
    folders.dedup();
    folders
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
