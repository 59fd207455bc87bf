//! The interpreter's structures, as the recorder reads them.
//!
//! Each type here stands for something that stays alive and unchanged while the value is used. A thread's
//! frames change only as that thread runs, and they keep their code, and it its strings.

use super::layout::{Field, Innermost, Layout, Markers};
use crate::arch;

/// Longer names are cut.
const MAX_CHARACTERS: usize = 4096;

/// # Safety
/// A `T` must be there.
#[inline(always)]
pub(super) unsafe fn at<T>(base: usize, offset: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (base.wrapping_add(offset) as *const T).read_volatile() }
}

/// The calling thread's `PyThreadState`.
#[derive(Clone, Copy)]
pub(crate) struct Thread(usize);

impl Thread {
    /// `None` for no state, or another thread's.
    ///
    /// # Safety
    /// `state` must be null or a thread's state, and stay so.
    #[inline(always)]
    pub(super) unsafe fn if_own(state: usize, layout: &Layout) -> Option<Self> {
        // SAFETY: the caller's promise. The id is `pthread_self`.
        (state != 0 && unsafe { at::<usize>(state, layout.thread.id) } == arch::thread_pointer())
            .then_some(Self(state))
    }

    #[inline(always)]
    pub(super) fn innermost(self, layout: &Layout) -> Option<Frame> {
        let (Innermost::At(offset) | Innermost::InCFrame { cframe: offset, .. }) = layout.thread.innermost;
        // SAFETY: a field of the state.
        Start { innermost: unsafe { at(self.0, offset) }, cframe: 0 }.innermost(layout)
    }

    #[inline(always)]
    pub(super) fn start(self, layout: &Layout) -> Start {
        let (Innermost::At(offset) | Innermost::InCFrame { cframe: offset, .. }) = layout.thread.innermost;
        // SAFETY: fields of the state.
        unsafe {
            let cframe = if let Markers::CFrames { first, .. } = layout.thread.markers {
                at(self.0, first)
            } else {
                0
            };
            Start { innermost: at(self.0, offset), cframe }
        }
    }
}

/// All that finding the frames takes from a thread's state.
#[derive(Clone, Copy, Default)]
pub(super) struct Start {
    /// The frame, or the `cframe` that leads to it.
    innermost: usize,
    cframe: usize,
}

impl Start {
    #[inline(always)]
    pub(super) fn innermost(self, layout: &Layout) -> Option<Frame> {
        match layout.thread.innermost {
            Innermost::At(_) => Frame::new(self.innermost),
            Innermost::InCFrame { .. } => CFrame::new(self.innermost)?.innermost(layout),
        }
    }

    pub(super) fn cframe(self) -> Option<CFrame> {
        CFrame::new(self.cframe)
    }
}

/// It lies on the thread's stack, or in its state.
#[derive(Clone, Copy)]
pub(super) struct CFrame(usize);

impl CFrame {
    #[inline(always)]
    fn new(address: usize) -> Option<Self> {
        (address != 0).then_some(Self(address))
    }

    pub(super) fn address(self) -> usize {
        self.0
    }

    pub(super) fn previous(self, layout: &Layout) -> Option<Self> {
        let Markers::CFrames { previous, .. } = layout.thread.markers else { return None };
        // SAFETY: a field of the `cframe`.
        Self::new(unsafe { at(self.0, previous) })
    }

    /// The innermost frame of this call of the evaluator, where the version says.
    #[inline(always)]
    pub(super) fn innermost(self, layout: &Layout) -> Option<Frame> {
        let Innermost::InCFrame { frame, .. } = layout.thread.innermost else { return None };
        // SAFETY: as above.
        Frame::new(unsafe { at(self.0, frame) })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Frame(usize);

impl Frame {
    #[inline(always)]
    fn new(address: usize) -> Option<Self> {
        (address != 0).then_some(Self(address))
    }

    /// # Safety
    /// It must be one of the calling thread's present frames.
    #[inline(always)]
    pub(super) unsafe fn at_address(address: usize) -> Self {
        Self(address)
    }

    #[inline(always)]
    pub(super) fn address(self) -> usize {
        self.0
    }

    #[inline(always)]
    fn field<T>(self, offset: usize) -> T {
        // SAFETY: this type asks only for fields that the layout names, and no other thread changes those.
        unsafe { (self.0.wrapping_add(offset) as *const T).read() }
    }

    /// `address` is 0 for none.
    #[inline(always)]
    pub(super) fn has_caller(self, address: usize, layout: &Layout) -> bool {
        self.field::<usize>(layout.frame.previous) == address
    }

    #[inline(always)]
    pub(super) fn previous(self, layout: &Layout) -> Option<Self> {
        Self::new(self.field(layout.frame.previous))
    }

    /// Stands for the code and the place in it, until a code object dies.
    #[inline(always)]
    pub(super) fn word<const IS_OBJECT: bool>(self, layout: &Layout) -> usize {
        if IS_OBJECT {
            let place = self.field::<u32>(layout.frame.instruction) as usize;
            self.field::<usize>(layout.frame.code) << (usize::BITS - arch::ADDRESS_BITS) ^ place
        } else {
            self.field(layout.frame.instruction)
        }
    }

    #[inline(always)]
    pub(super) fn owner(self, layout: &Layout) -> u8 {
        if layout.has_frame_objects() { 0 } else { self.field(layout.frame.owner) }
    }

    /// That of an entry frame may be anything, and must not be followed.
    #[inline(always)]
    pub(super) fn code(self, layout: &Layout) -> Object {
        // 3.14 keeps a tag in the low bits.
        Object(self.field::<usize>(layout.frame.code) & !7)
    }

    /// The unit of bytecode that it is at, or -1 before the first.
    #[inline(always)]
    pub(super) fn unit(self, code: Object, layout: &Layout) -> isize {
        match layout.minor {
            ..=9 => self.field::<i32>(layout.frame.instruction) as isize >> 1,
            10 => self.field::<i32>(layout.frame.instruction) as isize,
            11.. => {
                let copy = if layout.frame.copy == 0 { 0 } else { self.field::<u32>(layout.frame.copy) };
                let bytecode =
                    if copy == 0 { code.0 + layout.code.basic_size } else { code.copy(copy, layout) };
                self.field::<usize>(layout.frame.instruction).wrapping_sub(bytecode) as isize >> 1
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Object(usize);

pub(super) struct Text<'a> {
    /// Bytes for each character: 1, 2 or 4.
    pub(super) width: usize,
    pub(super) characters: &'a [u8],
}

/// What a code object says about its source.
pub(super) struct Source<'a> {
    pub(super) name: Text<'a>,
    pub(super) file: Text<'a>,
    pub(super) first_line: i32,
    pub(super) line_table: &'a [u8],
    /// A frame that has not reached this unit is still being built.
    pub(super) first_traceable: isize,
}

impl Object {
    #[inline(always)]
    pub(super) fn address(self) -> usize {
        self.0
    }

    #[inline(always)]
    fn field<T>(self, offset: usize) -> T {
        // SAFETY: this type asks only for fields that the layout names, and by the kind of object.
        unsafe { at(self.0, offset) }
    }

    /// The address of its type, if it is a live code object.
    pub(super) fn code_type(self, layout: &Layout) -> Option<usize> {
        // 3.11.0 leaves a frame in the chain while it frees the frame's code.
        if self.0 == 0 || layout.minor == 11 && self.field::<usize>(0) == 0 {
            return None;
        }
        let its_type = Self(self.field(layout.offset(Field::Type)));
        // SAFETY: every type has a name.
        let name = unsafe { crate::glibc::c_bytes(its_type.field(layout.offset(Field::TypeName))) };
        (name == b"code").then_some(its_type.0)
    }

    /// For an object with a [`Self::code_type`].
    pub(super) fn source<'a>(self, layout: &Layout) -> Source<'a> {
        let table = Self(self.field(layout.code.line_table));
        Source {
            name: Self(self.field(layout.code.name)).text(layout),
            file: Self(self.field(layout.code.file)).text(layout),
            first_line: self.field(layout.code.first_line),
            // SAFETY: the table is a `bytes`.
            line_table: unsafe { bytes(table.0 + layout.offset(Field::Contents), table.length(layout)) },
            first_traceable: match layout.code.first_traceable {
                0 => -1,
                offset => self.field::<i32>(offset) as isize,
            },
        }
    }

    /// Where one thread's copy of the bytecode starts.
    fn copy(self, index: u32, layout: &Layout) -> usize {
        loop {
            let copies = self.field::<usize>(layout.code.copies);
            // SAFETY: a length and then the copies. Another thread may replace and free the array meanwhile,
            // but its allocator keeps the page mapped.
            let bytecode = unsafe { at(copies, 8 + 8 * index as usize) };
            if self.field::<usize>(layout.code.copies) == copies {
                return bytecode;
            }
        }
    }

    fn length(self, layout: &Layout) -> usize {
        self.field(layout.offset(Field::Length))
    }

    fn text<'a>(self, layout: &Layout) -> Text<'a> {
        let state = self.field::<u32>(layout.offset(Field::Contents)) >> layout.string.kind_bit;
        let (width, is_compact, is_ascii) = (state as usize & 7, state & 8 != 0, state & 16 != 0);
        let start = match (is_compact, is_ascii) {
            (true, true) => self.0 + layout.string.ascii_data,
            (true, false) => self.0 + layout.string.other_data,
            (false, _) => self.field(layout.string.other_data),
        };
        if start == 0 || !matches!(width, 1 | 2 | 4) {
            return Text { width: 1, characters: &[] };
        }
        // SAFETY: a string has that many characters there.
        Text { width, characters: unsafe { bytes(start, width * self.length(layout).min(MAX_CHARACTERS)) } }
    }
}

/// # Safety
/// The bytes must be there, and stay.
unsafe fn bytes<'a>(start: usize, length: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe { core::slice::from_raw_parts(start as *const u8, length) }
}
