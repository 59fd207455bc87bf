//! Sites taken together by the functions in their stacks: what each does itself, and through what it calls.

use std::ops::AddAssign;

use heaplapse_format::{LocationId, Result, StackId};
use rustc_hash::FxHashMap;

use crate::engine::progress;
use crate::{Folding, Frame, Recording};

/// `W` is what the sites were weighed in. A stack counts once in each figure, however often it recurs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Function<'a, W> {
    /// One of its frames. The line is that of any of its calls.
    pub frame: Frame<'a>,
    /// Of the stacks that end in it.
    pub own: W,
    /// Of the stacks that it is in.
    pub total: W,
    /// Places in the same list of functions, each with the weight of the stacks that have that call.
    pub callers: Vec<(usize, W)>,
    pub callees: Vec<(usize, W)>,
}

/// A frame at some location.
struct Step<'a> {
    frame: Frame<'a>,
    function: usize,
    folds: bool,
}

/// A sum that takes each site once.
#[derive(Default)]
struct Once<W> {
    sum: W,
    last_site: Option<usize>,
}

impl<W: for<'w> AddAssign<&'w W>> Once<W> {
    fn add(&mut self, site: usize, weight: &W) {
        if self.last_site.replace(site) != Some(site) {
            self.sum += weight;
        }
    }
}

/// Turns stacks into numbered functions.
struct Paths<'a, 'f> {
    recording: &'a Recording,
    folding: Option<&'f Folding>,
    steps: FxHashMap<LocationId, Vec<Step<'a>>>,
    numbers: FxHashMap<(String, Option<&'a str>, Option<&'a str>), usize>,
}

impl<'a> Paths<'a, '_> {
    /// Innermost first.
    fn fill(&mut self, stack: StackId, path: &mut Vec<(usize, Frame<'a>)>) {
        let Self { recording, folding, steps, numbers } = self;
        let mut awaited = folding.and_then(|folding| recording.site_frame(stack, folding));
        path.clear();
        for location in recording.locations_of(stack) {
            let step = |frame: Frame<'a>| {
                let key = (frame.name().into_owned(), frame.file, frame.module.map(|it| it.path.as_str()));
                let next = numbers.len();
                let folds = folding.is_some_and(|folding| folding.folds(&frame));
                Step { frame, function: *numbers.entry(key).or_insert(next), folds }
            };
            for step in
                steps.entry(location).or_insert_with(|| recording.frames_at(location).map(step).collect())
            {
                let is_kept = match awaited {
                    Some(named) => named.location_id == location && named == step.frame,
                    None => !step.folds,
                };
                if is_kept {
                    awaited = None;
                    path.push((step.function, step.frame));
                }
            }
        }
    }
}

impl Recording {
    /// The functions of some weighed stacks, in order of first appearance.
    ///
    /// With a `folding`, a stack ends in its [`Self::site_frame`], and a call passes over the frames that fold.
    pub fn functions<W: Clone + Default + for<'w> AddAssign<&'w W>>(
        &self,
        sites: impl IntoIterator<Item = (StackId, W)>,
        folding: Option<&Folding>,
    ) -> Result<Vec<Function<'_, W>>> {
        let mut paths =
            Paths { recording: self, folding, steps: FxHashMap::default(), numbers: FxHashMap::default() };
        let (mut found, mut places) = (Vec::<(Frame, W, Once<W>)>::new(), FxHashMap::default());
        let mut calls = FxHashMap::<(usize, usize), Once<W>>::default();
        let mut path = Vec::new();
        for (site, (stack, weight)) in sites.into_iter().enumerate() {
            progress::go_on()?;
            paths.fill(stack, &mut path);
            let mut callee = None;
            for &(function, frame) in &path {
                let at = *places.entry(function).or_insert_with(|| {
                    found.push((frame, W::default(), Once::default()));
                    found.len() - 1
                });
                let (_, own, total) = &mut found[at];
                total.add(site, &weight);
                match callee.replace(at) {
                    None => *own += &weight,
                    Some(callee) => calls.entry((at, callee)).or_default().add(site, &weight),
                }
            }
        }
        let unlinked = |(frame, own, total): (_, _, Once<W>)| Function {
            frame,
            own,
            total: total.sum,
            callers: Vec::new(),
            callees: Vec::new(),
        };
        let mut functions: Vec<_> = found.into_iter().map(unlinked).collect();
        let mut calls: Vec<_> = calls.into_iter().collect();
        calls.sort_unstable_by_key(|(call, _)| *call);
        for ((caller, callee), Once { sum, .. }) in calls {
            functions[caller].callees.push((callee, sum.clone()));
            functions[callee].callers.push((caller, sum));
        }
        Ok(functions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Builder;

    /// Each function as `name own/total <caller:weight >callee:weight`.
    fn described(stacks: &[(&str, u64)], folding: Option<&Folding>) -> Vec<String> {
        let mut run = Builder::new("app");
        let sites: Vec<_> = stacks.iter().map(|(stack, weight)| (run.stack(stack), *weight)).collect();
        sites.iter().for_each(|(stack, _)| _ = run.alloc(Builder::MAIN, *stack, 1, 1));
        let recording = run.build();
        let functions = recording.functions(sites, folding).unwrap();
        let calls = |sign: char, calls: &[(usize, u64)]| -> String {
            calls
                .iter()
                .map(|(at, weight)| format!(" {sign}{}:{weight}", functions[*at].frame.name()))
                .collect()
        };
        let describe = |it: &Function<u64>| {
            format!(
                "{} {}/{}{}{}",
                it.frame.name(),
                it.own,
                it.total,
                calls('<', &it.callers),
                calls('>', &it.callees)
            )
        };
        functions.iter().map(describe).collect()
    }

    #[test]
    fn a_stack_counts_once_however_it_recurs() {
        let stacks = [
            ("even@a.c:1 < odd@a.c:5 < even@a.c:2 < odd@a.c:5 < even@a.c:2 < main@a.c:9", 10),
            ("odd@a.c:6 < even@a.c:2 < main@a.c:9", 3),
        ];
        let expected =
            ["even 10/13 <odd:10 <main:13 >odd:13", "odd 3/13 <even:13 >even:10", "main 0/13 >even:13"];
        assert_eq!(described(&stacks, None), expected);
    }

    #[test]
    fn what_folds_is_its_callers_own() {
        let stacks =
            [("xmalloc@u.c:1 < visit@a.c:1 < std::for_each() < main@a.c:9", 8), ("xmalloc@u.c:1", 2)];
        let expected = ["visit 8/8 <main:8", "main 0/8 >visit:8", "xmalloc 2/2"];
        assert_eq!(described(&stacks, Some(&Folding::default())), expected);
        assert_eq!(described(&stacks, None)[0], "xmalloc 10/10 <visit:8");
    }

    #[test]
    fn namesakes_in_two_files_stay_apart() {
        let stacks = [("init@a.c:1", 1), ("init@b.c:1", 2), ("init@a.c:7", 4)];
        assert_eq!(described(&stacks, None), ["init 5/5", "init 2/2"]);
    }
}
