//! Names a site after the user's own code, by folding away allocators, wrappers, containers and runtimes.

use std::sync::LazyLock;

use heaplapse_format::{Location, LocationId, StackId};
use regex::Regex;

use super::installed;
use super::python::Source;
use crate::memos::lock;
use crate::{Frame, Recording, text};

/// Allocators and their well-known wrappers. A trailing `*` stands for any ending.
const ALLOCATORS: &str = "\
    malloc calloc realloc reallocarray posix_memalign aligned_alloc memalign valloc pvalloc mmap mmap64 mremap \
    strdup strndup __strdup __strndup __libc_malloc __libc_calloc __libc_realloc __GI___libc_* __GI___strdup \
    mallocx rallocx je_* _rjem_* mi_malloc* mi_zalloc* mi_calloc* mi_realloc* mi_new* tc_malloc tc_calloc tc_realloc tc_new* \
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

const LIBRARY_NAMESPACES: &[&str] = &[
    "std::",
    "__gnu_cxx::",
    "__cxxabiv1::",
    "__cxa_",
    "__rust_try",
    "core::",
    "alloc::",
    "hashbrown::",
    "smallvec::",
    "indexmap::",
    "absl::container_internal::",
    "boost::container::",
    "boost::unordered::",
    "llvm::SmallVector",
    "QArrayData::",
    "__libc_",
    "__GI_",
    "_IO_",
    "_dl_",
];
const LIBRARY_FOLDERS: &[&str] = &["/include/c++/", "/rustc/", "/rust/deps/", "/lib/rustlib/src/"];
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
    /// Native code that is installed, or has no source lines. It is as good as the user's, except in a Python stack.
    Foreign,
    PythonLibrary,
    PythonPackage,
    PythonSnippet,
    User,
}

impl Rank {
    fn in_stack(self, has_python: bool) -> Self {
        if self == Self::Foreign && !has_python { Self::User } else { self }
    }
}

/// Which frames fold away: the built-in ones, and functions that match any of the user's patterns.
#[derive(Clone, Debug, Default)]
pub struct Folding {
    wrappers: Vec<Regex>,
}

impl Folding {
    pub fn new(wrappers: Vec<Regex>) -> Self {
        Self { wrappers }
    }

    pub fn folds(&self, frame: &Frame) -> bool {
        !matches!(self.rank(frame), Rank::Foreign | Rank::PythonSnippet | Rank::User)
    }

    pub(crate) fn rank(&self, frame: &Frame) -> Rank {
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
        } else if is_allocator(&short) || is_wrapper() {
            Rank::Allocator
        } else if LIBRARY_NAMESPACES.iter().any(|prefix| short.starts_with(prefix))
            || frame.file.is_some_and(|file| LIBRARY_FOLDERS.iter().any(|folder| file.contains(folder)))
            || LIBRARY_MODULES.iter().any(|prefix| module.starts_with(prefix))
        {
            Rank::Library
        } else if is_own_native(frame) {
            Rank::User
        } else {
            Rank::Foreign
        }
    }
}

fn is_own_native(frame: &Frame) -> bool {
    let is_installed = |path| installed::is_installed(path) || installed::is_part_of_interpreter(path);
    frame.line.is_some() && frame.module.is_some_and(|module| !is_installed(&module.path))
}

/// For the folding that was last used, each location's most telling frame, as far as it was asked for.
#[derive(Default)]
pub(crate) struct Ranks {
    wrappers: Vec<String>,
    best: Vec<Option<(Rank, u16)>>,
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
        let wrappers = folding.wrappers.iter().map(Regex::as_str);
        if self.best.is_empty() || !self.wrappers.iter().eq(wrappers.clone()) {
            self.wrappers = wrappers.map(String::from).collect();
            self.best = vec![None; recording.defined.locations.len()];
        }
        self
    }

    /// The place of a stack's [`Recording::site_frame`].
    pub(crate) fn best(&mut self, recording: &Recording, stack: StackId, folding: &Folding) -> Option<Place> {
        let has_python = recording.has_python_in(stack);
        let ranked = recording.locations_of(stack).filter_map(|id| {
            let best = &mut self.best[id.index()];
            if best.is_none() {
                let ranks = recording.frames_at(id).map(|frame| folding.rank(&frame)).zip(0..);
                *best = first_highest(ranks.map(|(rank, at)| (rank.in_stack(false), (rank, at))))
                    .map(|(_, it)| it);
            }
            best.map(|(rank, at)| (rank.in_stack(has_python), (id, at)))
        });
        first_highest(ranked).map(|(_, place)| place)
    }
}

impl Recording {
    /// The frame that a site is named after: the innermost that does not fold, or else the most telling.
    /// In a Python stack, native code names a site only if it is the user's own.
    pub fn site_frame(&self, stack: StackId, folding: &Folding) -> Option<Frame<'_>> {
        match self.memos.answers.get::<Ranks>().try_lock() {
            Ok(mut ranks) => self.frame_in(ranks.suited_to(self, folding).best(self, stack, folding)?),
            // Another thread is naming many sites, and whoever draws one must not wait for that.
            Err(_) => {
                let has_python = self.has_python_in(stack);
                let ranked =
                    self.frames(stack).map(|frame| (folding.rank(&frame).in_stack(has_python), frame));
                first_highest(ranked).map(|(_, frame)| frame)
            }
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
        outside.filter(|caller| !folding.folds(caller))
    }

    pub(crate) fn frame_in(&self, (location, at): Place) -> Option<Frame<'_>> {
        self.frames_at(location).nth(at.into())
    }

    pub(crate) fn with_ranks<T>(&self, folding: &Folding, read: impl FnOnce(&mut Ranks) -> T) -> T {
        read(lock(&self.memos.answers.get::<Ranks>()).suited_to(self, folding))
    }
}
