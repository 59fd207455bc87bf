//! Where each version of CPython keeps what the recorder reads, in bytes, for 64-bit processors.
//!
//! These are `offsetof` under `Py_BUILD_CORE`, and a test compares them with real headers.
//! `_Py_DebugOffsets` cannot stand in: it came with 3.13, and lacks `_co_firsttraceable`.

use super::lines::Format;

/// The values of a frame's `owner`, from 3.11.
pub(super) const OWNED_BY_GENERATOR: u8 = 1;
/// The frame that each call of the evaluator puts on the C stack, from 3.12. Higher values are hidden too.
pub(super) const OWNED_BY_EVALUATOR: u8 = 3;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) minor: u8,
    pub(super) is_free_threaded: bool,
    pub(super) thread: ThreadLayout,
    pub(super) frame: FrameLayout,
    pub(super) code: CodeLayout,
    pub(super) string: StringLayout,
}

#[derive(Clone, Copy)]
pub(super) struct ThreadLayout {
    pub(super) id: usize,
    pub(super) innermost: Innermost,
    pub(super) markers: Markers,
}

/// How a thread's state leads to its innermost frame.
#[derive(Clone, Copy)]
pub(super) enum Innermost {
    At(usize),
    InCFrame { cframe: usize, frame: usize },
}

/// What each call of the evaluator leaves on the C stack.
#[derive(Clone, Copy)]
pub(super) enum Markers {
    Nothing,
    /// A list that starts in the thread's state.
    CFrames {
        first: usize,
        previous: usize,
    },
    EntryFrames,
}

#[derive(Clone, Copy)]
pub(super) struct FrameLayout {
    pub(super) previous: usize,
    pub(super) code: usize,
    /// `f_lasti` before 3.11, and then a pointer to the instruction.
    pub(super) instruction: usize,
    /// 0 before 3.11.
    pub(super) owner: usize,
    /// Which thread's copy of the bytecode runs; 0 where there is only one.
    pub(super) copy: usize,
    /// `PyFrame_Type.tp_basicsize`.
    pub(super) basic_size: usize,
}

#[derive(Clone, Copy)]
pub(super) struct CodeLayout {
    pub(super) file: usize,
    /// The qualified name from 3.11.
    pub(super) name: usize,
    pub(super) line_table: usize,
    pub(super) first_line: usize,
    /// 0 before 3.11.
    pub(super) first_traceable: usize,
    /// The array of the threads' copies of the bytecode; 0 where there is only one.
    pub(super) copies: usize,
    /// `PyCode_Type.tp_basicsize`. From 3.11 the bytecode starts there.
    pub(super) basic_size: usize,
}

#[derive(Clone, Copy)]
pub(super) struct StringLayout {
    pub(super) ascii_data: usize,
    /// The characters of any other compact string, or else the pointer to them.
    pub(super) other_data: usize,
    /// The lowest bit of `state.kind`, which `compact` and `ascii` follow.
    pub(super) kind_bit: u32,
}

/// Fields of objects and types. The header that they follow is larger in a free-threaded build.
#[derive(Clone, Copy)]
pub(super) enum Field {
    Type = 8,
    /// Of a string or of bytes.
    Length = 16,
    TypeName = 24,
    /// Also where a string has its `state`, and a type its `tp_basicsize`.
    Contents = 32,
    Dealloc = 48,
}

const V3_9: Layout = Layout {
    minor: 9,
    is_free_threaded: false,
    thread: ThreadLayout { id: 176, innermost: Innermost::At(24), markers: Markers::Nothing },
    frame: FrameLayout { previous: 24, code: 32, instruction: 104, owner: 0, copy: 0, basic_size: 368 },
    code: CodeLayout {
        file: 104,
        name: 112,
        line_table: 120,
        first_line: 40,
        first_traceable: 0,
        copies: 0,
        basic_size: 176,
    },
    string: StringLayout { ascii_data: 48, other_data: 72, kind_bit: 2 },
};

const V3_10: Layout = Layout {
    minor: 10,
    thread: ThreadLayout { markers: Markers::CFrames { first: 48, previous: 8 }, ..V3_9.thread },
    frame: FrameLayout { instruction: 96, basic_size: 360, ..V3_9.frame },
    ..V3_9
};

const V3_11: Layout = Layout {
    minor: 11,
    thread: ThreadLayout {
        id: 152,
        innermost: Innermost::InCFrame { cframe: 56, frame: 8 },
        markers: Markers::CFrames { first: 56, previous: 16 },
    },
    frame: FrameLayout { previous: 48, code: 32, instruction: 56, owner: 69, copy: 0, basic_size: 120 },
    code: CodeLayout {
        file: 112,
        name: 128,
        line_table: 136,
        first_line: 72,
        first_traceable: 168,
        copies: 0,
        basic_size: 184,
    },
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    thread: ThreadLayout {
        id: 136,
        innermost: Innermost::InCFrame { cframe: 56, frame: 0 },
        markers: Markers::EntryFrames,
    },
    frame: FrameLayout { previous: 8, code: 0, owner: 70, ..V3_11.frame },
    code: CodeLayout { first_line: 68, first_traceable: 176, basic_size: 192, ..V3_11.code },
    string: StringLayout { ascii_data: 40, other_data: 56, kind_bit: 2 },
    ..V3_11
};

const V3_13: Layout = Layout {
    minor: 13,
    thread: ThreadLayout { id: 152, innermost: Innermost::At(72), markers: Markers::EntryFrames },
    frame: FrameLayout { basic_size: 136, ..V3_12.frame },
    code: CodeLayout { first_traceable: 184, basic_size: 200, ..V3_12.code },
    ..V3_12
};

const V3_13T: Layout = Layout {
    is_free_threaded: true,
    frame: FrameLayout { basic_size: 152, ..V3_13.frame },
    code: CodeLayout {
        file: 128,
        name: 144,
        line_table: 152,
        first_line: 84,
        first_traceable: 200,
        copies: 0,
        basic_size: 216,
    },
    string: StringLayout { ascii_data: 56, other_data: 72, kind_bit: 2 },
    ..V3_13
};

const V3_14: Layout = Layout {
    minor: 14,
    frame: FrameLayout { owner: 74, basic_size: 152, ..V3_13.frame },
    code: CodeLayout { first_traceable: 192, basic_size: 208, ..V3_13.code },
    ..V3_13
};

const V3_14T: Layout = Layout {
    minor: 14,
    frame: FrameLayout { owner: 78, copy: 72, basic_size: 168, ..V3_13T.frame },
    code: CodeLayout { first_traceable: 208, copies: 224, basic_size: 232, ..V3_13T.code },
    string: StringLayout { kind_bit: 8, ..V3_13T.string },
    ..V3_13T
};

/// Oldest first.
pub(super) static KNOWN: [Layout; 8] = [V3_9, V3_10, V3_11, V3_12, V3_13, V3_13T, V3_14, V3_14T];

impl Layout {
    pub(super) fn offset(&self, field: Field) -> usize {
        field as usize + if self.is_free_threaded { 16 } else { 0 }
    }

    /// Before 3.11 a frame is an object, which counts its way through the bytecode.
    #[inline(always)]
    pub(super) fn has_frame_objects(&self) -> bool {
        self.minor < 11
    }

    pub(super) fn line_format(&self) -> Format {
        match self.minor {
            ..=9 => Format::Increments,
            10 => Format::Ranges,
            11.. => Format::Locations,
        }
    }
}

#[cfg(test)]
mod tests;
