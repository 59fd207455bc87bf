//! Answers a recorder that asks for a module's allocators, and says which of them are not counted.

use std::fs::File;
use std::sync::Arc;

use heaplapse_format::extras::{Counted, Counting, Max};
use heaplapse_format::{Mode, Warning, WarningKind};
use heaplapse_shm::note::Note;
use heaplapse_shm::patch::Outcome;
use heaplapse_text as text;

use crate::context::Context;
use crate::inbox::question::Asked;
use crate::output::records::Records;
use crate::probes::allocators::{Doubt, Plan, Refusal};
use crate::tree::Tree;

/// For an allocator whose functions cannot be patched.
pub(crate) const OTHER_WAYS: &str = "Link the allocator dynamically, or announce its blocks with heaplapse.h or with Traced around Rust's #[global_allocator]";

/// States how far the blocks of linked-in allocators are counted. A reader adds all such statements up.
pub(crate) fn state(is_found: bool, is_missed: bool, records: &mut Records) {
    records.add_extra(Counted::new(Counting::LinkedInAllocators, Max(is_found), Max(is_missed)));
}

pub(crate) fn answer(asked: &Asked, tree: &mut Tree, context: &mut Context) -> Option<()> {
    let note = asked.note()?;
    let (Note::FindAllocators { key } | Note::Patched { key, .. }) = note else { return None };
    // Of a process that was attached to, the collector has opened the files itself.
    let file: Option<Arc<File>> =
        asked.files.first().map(|(_, file)| Arc::clone(file)).or_else(|| context.files.file(key));
    let file = file.as_ref();
    let allocators = &mut context.probes.allocators;
    let plan = match note {
        Note::Patched { .. } => allocators.known(key),
        _ => allocators.plan(key, file, asked.pid, asked.reply.user()),
    };
    let records = &mut context.sink.records;
    let Some(plan) = plan else {
        asked.reply.send(&[]);
        state(false, true, records);
        let message = "a module that may have an allocator linked in was not searched, for lack of descriptors. Raise the limit with `ulimit -n`";
        records.warn(Warning::new(WarningKind::Allocator, message));
        return None;
    };

    if let Note::Patched { index, outcome, .. } = note {
        let outcome = Outcome::from_number(outcome)?;
        match hindrance(outcome) {
            // With stacks, an allocator is found by its first block. One that serves none changes no figure.
            None => state(context.options.mode != Mode::Stacks, false, records),
            Some(reason) if outcome == Outcome::Late => {
                plan.planned().for_each(|name| missed(&plan, name, reason, records));
            }
            Some(reason) => missed(&plan, plan.planned().nth(index as usize)?, reason, records),
        }
        return Some(());
    }
    asked.reply.send(&plan.notes);
    for allocator in &plan.allocators {
        if !context.options.patch {
            missed(&plan, allocator.name, "patching is turned off. Record without --no-patch", records);
        } else if let Some(refusal) = &allocator.refusal {
            missed(&plan, allocator.name, &format!("{}. {OTHER_WAYS}", doubt(refusal)), records);
        }
    }
    if plan.is_stripped && plan.allocators.is_empty() {
        tree.note_stripped(asked.pid, key, Arc::clone(file?));
    }
    Some(())
}

fn missed(plan: &Plan, allocator: &str, reason: &str, records: &mut Records) {
    state(false, true, records);
    let message = format!(
        "{} has {allocator} linked in, which was left alone, so what it serves shows only as mapped and resident memory: {reason}",
        plan.module_name()
    );
    records.warn(Warning::new(WarningKind::Allocator, message));
}

fn doubt(Refusal { function, doubt }: &Refusal) -> String {
    let function = text::shorten(function, 60);
    match doubt {
        Doubt::TooShort => format!("{function} is too short to be patched"),
        Doubt::JumpedInto => format!("code jumps into the first bytes of {function}"),
        Doubt::Immovable => format!("the first instructions of {function} cannot be moved"),
        Doubt::Unreadable => format!("the code of {function} cannot be read"),
        Doubt::Ambiguous => format!("its symbols don't tell which function {function} is"),
        Doubt::Relocated => "the loader changes its code (text relocations)".into(),
    }
}

fn hindrance(outcome: Outcome) -> Option<&'static str> {
    Some(match outcome {
        Outcome::Patched => return None,
        Outcome::Late => "`heaplapse record` was stopped or too slow when it was loaded. Record again",
        Outcome::Changed => {
            "its code in memory differs from its file. Remove any breakpoint or probe from its functions"
        }
        Outcome::NoRoom => "there was no room for the patches. Link it dynamically",
        Outcome::Forbidden => {
            "the process may not make code writable (seccomp, SELinux or MemoryDenyWriteExecute). Lift that, or link it dynamically"
        }
        Outcome::ShadowStack => "the process has a shadow stack. Turn that off, or link it dynamically",
    })
}
