//! The words in which the collector and the recorder speak of an allocator that is linked in.
//!
//! The recorder asks [`Note::FindAllocators`](crate::note::Note::FindAllocators) of a module. The answer, a
//! *plan*, is an `Allocator` note for each one to patch, followed by that one's `Entry` and `Mapper` notes.

/// No plan is longer.
pub const MAX_PLAN_BYTES: usize = 64 << 10;
/// No `Entry` has a longer trampoline.
pub const MAX_TRAMPOLINE_BYTES: usize = 40;
/// No allocator has more `Mapper`s.
pub const MAX_MAPPERS: usize = 32;

/// An enum that goes into a note's field.
macro_rules! numbered {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$choice_meta:meta])* $choice:ident,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name {
            $($(#[$choice_meta])* $choice,)+
        }

        impl $name {
            pub fn from_number(number: u64) -> Option<Self> {
                [$(Self::$choice),+].get(usize::try_from(number).ok()?).copied()
            }
        }
    };
}

numbered! {
    /// What an entry point does, and with which arguments. In some, a heap comes before these.
    pub enum Action {
        /// `(size)`
        Allocate,
        /// `(count, each)`
        AllocateEach,
        /// `(place, alignment, size)`, and returns an error number.
        AllocateInto,
        /// Returns a new C string.
        CopyText,
        /// `(old, size)`, like `realloc`.
        Resize,
        /// `(old, count, each)`
        ResizeEach,
        /// `(old, size)`, and frees the block if it fails.
        ResizeOrFree,
        /// `(place, count, each)`, and returns an error number.
        ResizeAt,
        /// `(old, size)` in place, and returns the block or null.
        Expand,
        /// `(old, size)` in place, and returns the usable size.
        ExpandBy,
        /// `(address)`
        Free,
        /// What it allocates is the allocator's own.
        Serve,
        /// `mi_heap_destroy`
        DestroyHeap,
        /// `mallctl`
        Control,
        /// `mallctlbymib`
        ControlByMib,
        /// No entry point, but the slow path of those. Any other caller has had one inlined into it.
        Refill,
    }
}

numbered! {
    /// What the recorder made of a plan for one allocator.
    pub enum Outcome {
        Patched,
        /// The plan did not come in time.
        Late,
        /// The code in memory is not what the file has.
        Changed,
        /// There is no memory for trampolines within reach, or the process has too many allocators.
        NoRoom,
        /// Memory may not be made writable or executable.
        Forbidden,
        /// A trampoline would set off the processor's check of return addresses.
        ShadowStack,
    }
}

/// Adapts a trampoline that was made for the address `from` to the address `to`. `distances` has a bit for each
/// byte at which a 32-bit distance to somewhere else starts. `None` where one is then too long.
pub fn relocate(code: &mut [u8], distances: u64, from: u64, to: u64) -> Option<()> {
    for at in (0..u64::BITS as usize).filter(|at| distances >> at & 1 != 0) {
        let field = code.get_mut(at..)?.first_chunk_mut()?;
        let distance = i64::from(i32::from_le_bytes(*field)).checked_add(from.wrapping_sub(to) as i64)?;
        *field = i32::try_from(distance).ok()?.to_le_bytes();
    }
    Some(())
}
