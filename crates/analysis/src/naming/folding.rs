//! Names a site after the user's own code, by folding away allocators, wrappers, runtimes and dependencies.

use std::sync::LazyLock;

use heaplapse_format::{Location, LocationId, StackId};
use regex::Regex;

use super::python::Source;
use super::short_name::without_arguments;
use super::{dependencies, installed};
use crate::memos::lock;
use crate::{Frame, Recording, text};

/// Allocators and their well-known wrappers. A trailing `*` stands for any ending.
const ALLOCATORS: &str = "\
    malloc calloc realloc reallocarray posix_memalign aligned_alloc memalign valloc pvalloc mmap mmap64 mremap \
    strdup strndup __strdup __strndup __libc_malloc __libc_calloc __libc_realloc __GI___libc_* __GI___strdup \
    mallocx rallocx je_* _rjem_* mi_malloc* mi_zalloc* mi_calloc* mi_realloc* mi_new* tc_malloc tc_calloc tc_realloc tc_new* \
    mimalloc::* tikv_jemallocator::* jemallocator::* tcmalloc::* \
    arrow::BaseMemoryPoolImpl* arrow::PoolBuffer::* arrow::Allocate* arrow::BufferBuilder::* \
    heaplapse_alloc heaplapse_annotate::* \
    __rust_alloc* __rust_realloc __rdl_* __rg_* __rustc::* \
    xmalloc xcalloc xrealloc xzalloc xmallocz xnmalloc xnrealloc x2realloc x2nrealloc xreallocarray xpalloc ximalloc \
    xstrdup xstrndup xmemdup xmemdupz xcharalloc do_xmalloc sh_xmalloc sh_xrealloc emalloc ecalloc erealloc estrdup \
    safe_malloc safe_calloc safe_realloc _obstack_* call_chunkfun xcallocator* va_heap::* \
    zmalloc zcalloc zrealloc zstrdup zmalloc_usable zcalloc_usable zrealloc_usable ztrymalloc* ztrycalloc* ztryrealloc* \
    sdsnewlen _sdsnewlen sdsnew sdsdup sdsempty sdsMakeRoomFor* _sdsMakeRoomFor \
    g_malloc* g_realloc* g_try_malloc* g_try_realloc* g_slice_alloc* g_strdup g_strndup g_memdup* \
    sqlite3Malloc* sqlite3Realloc sqlite3MemMalloc sqlite3MemRealloc sqlite3_malloc* sqlite3_realloc* \
    sqlite3DbMalloc* sqlite3DbRealloc* dbMallocRawFinish dbReallocFinish mallocWithAlarm \
    PyMem_* _PyMem_* PyObject_Malloc PyObject_Calloc PyObject_Realloc _PyObject_Malloc _PyObject_Calloc \
    _PyObject_Realloc _PyObject_New* _PyObject_GC_* _PyObject_Arena* PyType_GenericAlloc _PyType_AllocNoTrack gc_alloc \
    Perl_safesys* Perl_savepv* ruby_xmalloc* ruby_xcalloc* ruby_xrealloc* objspace_xmalloc* luaM_* l_alloc \
    _emalloc* _ecalloc _erealloc* __zend_malloc __zend_calloc __zend_realloc \
    ngx_alloc ngx_calloc ngx_memalign ngx_palloc* ngx_pcalloc ngx_pnalloc apr_palloc apr_pcalloc \
    palloc palloc0 repalloc MemoryContextAlloc* AllocSetAlloc* \
    CRYPTO_malloc CRYPTO_zalloc CRYPTO_realloc CRYPTO_strdup av_malloc* av_calloc av_realloc* \
    uv__malloc uv__calloc uv__realloc* os::malloc os::realloc AllocateHeap ReallocateHeap \
    llvm::safe_malloc llvm::safe_calloc llvm::safe_realloc llvm::allocate_buffer moz_xmalloc moz_xcalloc moz_xrealloc";

/// In the names of a `#[global_allocator]`'s functions, as `<T as Trait>` or as `<impl Trait for T>`.
const RUST_ALLOCATOR: &str = " core::alloc::global::GlobalAlloc";

const LIBRARY_MODULES: &[&str] = &[
    "libc.so",
    "libc-2",
    "ld-linux",
    "ld-2",
    "libpthread",
    "libdl.so",
    "libdl-2",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libgfortran",
    "libgomp",
    "libomp.so",
    "libstd-",
    "libjemalloc",
    "libmimalloc",
    "libtcmalloc",
];

/// How much a frame tells about who wanted the memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    /// The outer frames that every stack has, and the mark of missing ones.
    Startup,
    Allocator,
    Library,
    /// Somebody else's code that was compiled with the user's.
    Dependency,
    /// Installed native code. It names a site where it is the innermost code and has a name, or the user's has no part.
    Installed,
    /// Native code that may be the user's. It is as good as that, except in a Python stack.
    Unproven,
    PythonLibrary,
    PythonPackage,
    PythonSnippet,
    User,
}

impl Rank {
    fn in_stack(self, has_python: bool) -> Self {
        if self == Self::Unproven && !has_python { Self::User } else { self }
    }
}

/// Which frames fold away: the built-in ones, and what the user's patterns say.
#[derive(Clone, Debug, Default)]
pub struct Folding {
    wrappers: Vec<Regex>,
    own: Vec<Regex>,
    unfolds_dependencies: bool,
}

impl PartialEq for Folding {
    fn eq(&self, other: &Self) -> bool {
        let same = |a: &[Regex], b: &[Regex]| a.iter().map(Regex::as_str).eq(b.iter().map(Regex::as_str));
        same(&self.wrappers, &other.wrappers)
            && same(&self.own, &other.own)
            && self.unfolds_dependencies == other.unfolds_dependencies
    }
}

impl Folding {
    pub fn new(wrappers: Vec<Regex>) -> Self {
        Self { wrappers, ..Self::default() }
    }

    /// Code whose function, source file or module matches is the user's. Other code then folds, unless its source
    /// lines show it to be the user's too.
    pub fn with_own(self, own: Vec<Regex>) -> Self {
        Self { own, ..self }
    }

    /// Lets dependencies, Python's packages and installed libraries name sites. Standard libraries still fold.
    pub fn with_dependencies_unfolded(self, unfolds_dependencies: bool) -> Self {
        Self { unfolds_dependencies, ..self }
    }

    pub fn folds(&self, frame: &Frame) -> bool {
        !matches!(self.rank(frame), Rank::Installed | Rank::Unproven | Rank::PythonSnippet | Rank::User)
    }

    /// Whether the user has said that the frame is theirs.
    pub(crate) fn is_claimed(&self, frame: &Frame) -> bool {
        self.own.iter().any(|own| {
            // A type argument of the user's does not make a container theirs, and nor does the module that it is in.
            frame.function.is_some_and(|function| own.is_match(&without_arguments(function)))
                || frame.file.is_some_and(|file| own.is_match(file))
                || frame.module.is_some_and(|module| own.is_match(text::file_name(&module.path)))
                    && self.rank_by_rules(frame) >= Rank::Installed
        })
    }

    pub(crate) fn rank(&self, frame: &Frame) -> Rank {
        match self.rank_by_rules(frame) {
            rank @ (Rank::Startup | Rank::Allocator) => rank,
            _ if self.is_claimed(frame) => Rank::User,
            Rank::Dependency | Rank::Installed | Rank::Unproven if self.unfolds_dependencies => {
                Rank::Unproven
            }
            Rank::PythonPackage if self.unfolds_dependencies => Rank::User,
            Rank::Installed | Rank::Unproven if !self.own.is_empty() => Rank::Dependency,
            rank => rank,
        }
    }

    /// Before the user's word on whose code it is.
    pub(crate) fn rank_by_rules(&self, frame: &Frame) -> Rank {
        let (name, short) = (frame.name(), frame.short_name());
        let module = frame.module.map_or("", |module| text::file_name(&module.path));
        let is_wrapper = || self.wrappers.iter().any(|re| re.is_match(&name) || re.is_match(&short));
        if frame.is_python() {
            match Source::of(frame) {
                _ if is_wrapper() => Rank::Allocator,
                Source::Launcher => Rank::Library,
                Source::StandardLibrary => Rank::PythonLibrary,
                Source::Package => Rank::PythonPackage,
                Source::Snippet => Rank::PythonSnippet,
                Source::Script => Rank::User,
            }
        } else if frame.location == Location::Cut || is_startup(&short) {
            Rank::Startup
        } else if is_allocator(&short) || name.contains(RUST_ALLOCATOR) || is_wrapper() {
            Rank::Allocator
        } else if dependencies::is_standard(frame, &short)
            || LIBRARY_MODULES.iter().any(|prefix| module.starts_with(prefix))
        {
            Rank::Library
        } else if frame.module.is_some() && dependencies::is_dependency(frame, &short) {
            Rank::Dependency
        } else {
            rank_by_module(frame)
        }
    }
}

fn rank_by_module(frame: &Frame) -> Rank {
    let Some(module) = frame.module else {
        // Generated code that has a name is from a script or a class.
        return if frame.function.is_some() { Rank::Unproven } else { Rank::Installed };
    };
    match installed::evidence(&module.path, frame.file.filter(|_| frame.line.is_some())) {
        installed::Evidence::Installed => Rank::Installed,
        installed::Evidence::Mixed => Rank::Unproven,
        installed::Evidence::Own => Rank::User,
    }
}

/// For the folding that was last used, each location's most telling frame, as far as it was asked for.
#[derive(Default)]
pub(crate) struct Ranks {
    folding: Folding,
    best: Vec<Option<Best>>,
    /// By stack, as far as it was asked for: the location that would name it if it were a Python stack.
    in_python: Vec<Option<LocationId>>,
}

#[derive(Clone, Copy)]
struct Best {
    rank: Rank,
    /// Among the location's frames.
    at: u16,
    has_name: bool,
    /// Whether no caller of the location can name a site.
    is_base: bool,
}

impl Best {
    fn at(recording: &Recording, id: LocationId, folding: &Folding) -> Self {
        let is_base = recording.frames_at(id).any(|frame| dependencies::is_base_of_rust(&frame));
        let ranked = recording.frames_at(id).zip(0..).map(|(frame, at)| {
            let rank = folding.rank(&frame);
            (rank.in_stack(false), Self { rank, at, has_name: frame.function.is_some(), is_base })
        });
        let none = Self { rank: Rank::Startup, at: 0, has_name: false, is_base };
        first_highest(ranked).map_or(none, |(_, best)| best)
    }
}

/// The place of a stack's [`Recording::site_frame`].
fn best_place(
    recording: &Recording,
    stack: StackId,
    mut best_at: impl FnMut(LocationId) -> Best,
) -> Option<Place> {
    let has_python = recording.has_python_in(stack);
    let mut highest: Option<(Rank, Place)> = None;
    for id in recording.locations_of(stack) {
        let best = best_at(id);
        let rank = best.rank.in_stack(has_python);
        if highest.is_none_or(|(highest, _)| rank > highest) {
            highest = Some((rank, (id, best.at)));
            if rank == Rank::User || rank == Rank::Installed && best.has_name && !has_python {
                break;
            }
        }
        if best.is_base {
            break;
        }
    }
    highest.map(|(_, place)| place)
}

/// The first of those that tell the most.
fn first_highest<T>(ranked: impl Iterator<Item = (Rank, T)>) -> Option<(Rank, T)> {
    let mut best: Option<(Rank, T)> = None;
    for (rank, item) in ranked {
        if best.as_ref().is_none_or(|(best, _)| rank > *best) {
            best = Some((rank, item));
        }
        if rank == Rank::User {
            break;
        }
    }
    best
}

fn is_startup(function: &str) -> bool {
    matches!(
        function,
        "_start" | "start_thread" | "clone" | "clone3" | "__clone" | "__clone3" | "_dl_start_user"
    ) || function.starts_with("__libc_start_")
}

fn is_allocator(function: &str) -> bool {
    /// By first byte.
    static PATTERNS: LazyLock<[Vec<&str>; 256]> = LazyLock::new(|| {
        let mut patterns = [const { Vec::new() }; 256];
        ALLOCATORS.split_whitespace().for_each(|name| patterns[usize::from(name.as_bytes()[0])].push(name));
        patterns
    });
    // The compiler's clones are named like `xmalloc.part.0`.
    let plain = function.split(['.', '@']).next().unwrap_or(function);
    let matches =
        |pattern: &&str| pattern.strip_suffix('*').map_or(plain == *pattern, |stem| plain.starts_with(stem));
    function.starts_with("operator new")
        || plain.bytes().next().is_some_and(|byte| PATTERNS[usize::from(byte)].iter().any(matches))
}

/// A location, and one of the frames at it.
pub(crate) type Place = (LocationId, u16);

impl Ranks {
    fn suited_to(&mut self, recording: &Recording, folding: &Folding) -> &mut Self {
        if self.best.is_empty() || self.folding != *folding {
            self.folding = folding.clone();
            self.best = vec![None; recording.defined.locations.len()];
            self.in_python = Vec::new();
        }
        self
    }

    fn at(&mut self, recording: &Recording, id: LocationId) -> Best {
        *self.best[id.index()].get_or_insert_with(|| Best::at(recording, id, &self.folding))
    }

    /// The place of a stack's [`Recording::site_frame`].
    pub(crate) fn best(&mut self, recording: &Recording, stack: StackId) -> Option<Place> {
        if !recording.has_python_in(stack) {
            return best_place(recording, stack, |id| self.at(recording, id));
        }
        let id = self.best_in_python(recording, stack)?;
        Some((id, self.at(recording, id).at))
    }

    /// What [`best_place`] gives. The user's line lies a hundred frames out in an import, and all its sites share those.
    fn best_in_python(&mut self, recording: &Recording, mut stack: StackId) -> Option<LocationId> {
        self.in_python.resize(1 + recording.defined.stacks.len(), None);
        let (mut unknown, mut winner) = (Vec::new(), None);
        while let Some(node) = recording.node(stack) {
            winner = self.in_python[stack.index()];
            if winner.is_some() {
                break;
            }
            let best = self.at(recording, node.location);
            unknown.push((stack, node.location, best.rank));
            if best.rank == Rank::User || best.is_base {
                break;
            }
            stack = node.caller;
        }
        for (stack, id, rank) in unknown.into_iter().rev() {
            winner = winner.filter(|&outer| self.at(recording, outer).rank > rank).or(Some(id));
            self.in_python[stack.index()] = winner;
        }
        winner
    }
}

impl Recording {
    /// The frame that a site is named after: the innermost that does not fold, or else the most telling.
    /// An address in installed code gives way to the user's code. In a Python stack, native code names a site only if it is the user's own.
    pub fn site_frame(&self, stack: StackId, folding: &Folding) -> Option<Frame<'_>> {
        match self.memos.answers.get::<Ranks>().try_lock() {
            Ok(mut ranks) => self.frame_in(ranks.suited_to(self, folding).best(self, stack)?),
            // Another thread is naming many sites, and whoever draws one must not wait for that.
            Err(_) => self.frame_in(best_place(self, stack, |id| Best::at(self, id, folding))?),
        }
    }

    /// The frames of `stack` that are outside `frame` and do not fold, innermost first.
    pub fn callers<'a>(
        &'a self,
        stack: StackId,
        frame: Option<Frame<'a>>,
        folding: &'a Folding,
    ) -> impl Iterator<Item = Frame<'a>> {
        let outside = self.frames(stack).skip_while(move |inner| Some(*inner) != frame).skip(1);
        outside
            .take_while(|caller| !dependencies::is_base_of_rust(caller))
            .filter(|caller| !folding.folds(caller))
    }

    pub(crate) fn frame_in(&self, (location, at): Place) -> Option<Frame<'_>> {
        self.frames_at(location).nth(at.into())
    }

    pub(crate) fn with_ranks<T>(&self, folding: &Folding, read: impl FnOnce(&mut Ranks) -> T) -> T {
        read(lock(&self.memos.answers.get::<Ranks>()).suited_to(self, folding))
    }
}
