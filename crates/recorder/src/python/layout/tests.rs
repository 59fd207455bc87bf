use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::*;

/// C expressions, each with the value that the layout gives it.
fn claims(layout: &Layout) -> Vec<(String, usize)> {
    let Layout { minor, thread, frame, code, string, .. } = *layout;
    let mut claims = Vec::new();
    let mut field = |owner: &str, name: &str, at| claims.push((format!("offsetof({owner}, {name})"), at));
    let since = |first, new, old| if minor >= first { new } else { old };

    let cframe = since(11, "_PyCFrame", "CFrame");
    field("PyThreadState", "thread_id", thread.id);
    match thread.innermost {
        Innermost::At(at) => field("PyThreadState", since(11, "current_frame", "frame"), at),
        Innermost::InCFrame { cframe: at, frame } => {
            field("PyThreadState", "cframe", at);
            field(cframe, "current_frame", frame);
        }
    }
    if let Markers::CFrames { first, previous } = thread.markers {
        field("PyThreadState", "cframe", first);
        field(cframe, "previous", previous);
    }

    let frames = since(11, "_PyInterpreterFrame", "PyFrameObject");
    field(frames, since(11, "previous", "f_back"), frame.previous);
    field(frames, since(13, "f_executable", "f_code"), frame.code);
    field(frames, since(13, "instr_ptr", since(11, "prev_instr", "f_lasti")), frame.instruction);
    field("PyCodeObject", "co_filename", code.file);
    field("PyCodeObject", since(11, "co_qualname", "co_name"), code.name);
    field("PyCodeObject", since(10, "co_linetable", "co_lnotab"), code.line_table);
    field("PyCodeObject", "co_firstlineno", code.first_line);
    if !layout.has_frame_objects() {
        field(frames, "owner", frame.owner);
        field("PyCodeObject", "_co_firsttraceable", code.first_traceable);
        field("PyCodeObject", "co_code_adaptive", code.basic_size);
    }
    if code.copies != 0 {
        field(frames, "tlbc_index", frame.copy);
        field("PyCodeObject", "co_tlbc", code.copies);
        field("_PyCodeArray", "entries", 8);
    }

    field("PyUnicodeObject", "data", string.other_data);
    for (owner, name, which) in [
        ("PyObject", "ob_type", Field::Type),
        ("PyVarObject", "ob_size", Field::Length),
        ("PyASCIIObject", "length", Field::Length),
        ("PyASCIIObject", "state", Field::Contents),
        ("PyBytesObject", "ob_sval", Field::Contents),
        ("PyTypeObject", "tp_name", Field::TypeName),
        ("PyTypeObject", "tp_basicsize", Field::Contents),
        ("PyTypeObject", "tp_dealloc", Field::Dealloc),
    ] {
        field(owner, name, layout.offset(which));
    }

    let mut value = |expression: &str, value| claims.push((expression.into(), value));
    value("sizeof(PyASCIIObject)", string.ascii_data);
    value("sizeof(PyCompactUnicodeObject)", string.other_data);
    value("STATE(kind)", 1 << string.kind_bit);
    value("STATE(compact)", 8 << string.kind_bit);
    value("STATE(ascii)", 16 << string.kind_bit);
    if layout.has_frame_objects() {
        value("sizeof(PyFrameObject)", frame.basic_size);
        value("sizeof(PyCodeObject)", code.basic_size);
    } else {
        let size = "offsetof(PyFrameObject, _f_frame_data) + offsetof(_PyInterpreterFrame, localsplus)";
        value(size, frame.basic_size);
        value("FRAME_OWNED_BY_GENERATOR", OWNED_BY_GENERATOR.into());
    }
    if matches!(thread.markers, Markers::EntryFrames) {
        value(since(14, "FRAME_OWNED_BY_INTERPRETER", "FRAME_OWNED_BY_CSTACK"), OWNED_BY_EVALUATOR.into());
    }
    claims
}

const START: &str = "
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif
#define STATE(field) ({ PyASCIIObject s = {0}; s.state.field = 1; unsigned bits; memcpy(&bits, &s.state, 4); bits; })
";

#[test]
#[ignore = "needs the interpreters of .ci/install.d/python.sh"]
fn offsets_are_those_of_the_real_headers() {
    let pythons = std::env::var("HEAPLAPSE_PYTHONS").expect("HEAPLAPSE_PYTHONS");
    let program = std::env::temp_dir().join(format!("heaplapse-offsets-{}", std::process::id()));
    let mut wrong = Vec::new();
    for layout in &KNOWN {
        let version = format!("3.{}{}", layout.minor, if layout.is_free_threaded { "t" } else { "" });
        let headers = Path::new(&pythons).join(format!("{version}/include/python{version}"));
        let claims = claims(layout);
        let prints: String = claims
            .iter()
            .map(|(expression, _)| format!("printf(\"%zu \", (size_t)({expression}));\n"))
            .collect();
        let mut compiler = Command::new("cc");
        compiler.args(["-xc", "-", "-o"]).arg(&program).arg("-I").arg(&headers);
        let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
        write!(compiler.stdin.take().unwrap(), "{START}int main(void) {{ {prints} }}").unwrap();
        assert!(compiler.wait().unwrap().success(), "cannot compile with {}", headers.display());

        let printed = String::from_utf8(Command::new(&program).output().unwrap().stdout).unwrap();
        std::fs::remove_file(&program).unwrap();
        let values: Vec<usize> = printed.split_whitespace().map(|value| value.parse().unwrap()).collect();
        assert_eq!(values.len(), claims.len());
        for ((expression, claimed), value) in claims.iter().zip(values) {
            if *claimed != value {
                wrong.push(format!("{version}: {expression} is {value}, not {claimed}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
