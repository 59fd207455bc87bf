//! The viewer without its terminal, clock and threads: it takes input, draws frames and follows the recording.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossterm::event::{Event, KeyCode, KeyEventKind};
use heaplapse_analysis::diff::Sides;
use heaplapse_analysis::findings::Kind;
use heaplapse_analysis::{Recording, Scope};
use heaplapse_format::StackId;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;

use crate::data::ask::Question;
use crate::data::sites::SiteColumn;
use crate::data::{Data, News};
use crate::kept::Kept;
use crate::source::Sources;
use crate::state::{Order, State, Tab, Target};
use crate::theme::Theme;
use crate::update::{self, Effect};
use crate::widgets::canvas::Canvas;
use crate::{Followed, Follower, Options, view};

/// A file that has not grown for this long may have lost its writer. An idle program looks the same.
const SILENCE: Duration = Duration::from_secs(10);
const CANNOT_FOLLOW: &str = "Cannot follow the recording";

/// The order of the sites, the selected one, and the finding on show.
type Choice = (Order<SiteColumn>, Option<StackId>, usize);

fn choice(state: &State) -> Choice {
    (state.sites.order, state.sites.picked, state.sites.finding)
}

pub(crate) struct Frame {
    pub(crate) buffer: Buffer,
    pub(crate) targets: Vec<(Rect, Target)>,
    /// What it lacks, and what keys wait for. Without any, it is whole.
    pub(crate) open: Vec<Arc<dyn Question>>,
}

pub(crate) struct App<'a> {
    pub(crate) state: State,
    /// Shared with the query that runs, if one does.
    pub(crate) data: Arc<Data>,
    theme: Theme,
    /// What has not been applied yet, because it is new or waits for an answer.
    input: VecDeque<Event>,
    /// The last whole frame, and what it was of.
    earlier: Option<((Tab, Scope, Rect), Buffer)>,
    follower: Option<Follower<'a>>,
    until_complete: bool,
    pub(crate) last_grew: Option<Instant>,
    /// What the viewer chose by itself, until the user chooses.
    offered: Option<Choice>,
}

impl<'a> App<'a> {
    pub(crate) fn new(recording: Recording, options: Options<'a>, theme: Theme) -> Self {
        let mut data = Data::new(recording);
        data.base = options.base;
        data.title = options.title;
        data.folding = options.folding;
        data.suppressions = options.suppressions;
        data.sources = Sources::new(options.source_dirs);

        let mut state = State { narrowing: options.scope, ..State::default() };
        state.clock.follow(&data.recording);
        let (from, to) = (state.narrowing.from_ns.take(), state.narrowing.to_ns.take());
        if from.or(to).is_some() {
            state.clock.select_ns(from.unwrap_or(0)..to.unwrap_or(u64::MAX));
        }
        data.first_scopes = options.base_scope.map(|old| Sides { old, new: state.scope() });
        if data.base.is_some() {
            state.tab = Tab::Diff;
        }
        state.sites.awaits_finding = true;
        Self {
            offered: Some(choice(&state)),
            state,
            data: data.into(),
            theme,
            input: VecDeque::new(),
            earlier: None,
            follower: options.follower,
            until_complete: options.until_complete,
            last_grew: None,
        }
    }

    pub(crate) fn queue(&mut self, events: impl IntoIterator<Item = Event>) {
        self.input.extend(events.into_iter().filter(|event| match event {
            Event::Key(key) => key.kind != KeyEventKind::Release,
            other => other.is_mouse(),
        }));
    }

    /// Applies input in order, up to its first effect or the first key that needs a missing answer.
    ///
    /// `overtaking` looks past such keys, for one that can act at once. They are then forgotten, since they were
    /// meant for a screen that is gone. Esc only forgets them.
    pub(crate) fn apply_input(&mut self, overtaking: bool) -> Option<Effect> {
        // After a failure, no answer will come.
        let overtaking = overtaking || self.data.failure().is_some();
        let mut waiting = 0;
        while let Some(event) = self.input.get(waiting).cloned() {
            self.settle();
            let mut next = self.state.clone();
            let outcome = match event {
                Event::Key(key) if key.code == KeyCode::Esc && waiting > 0 => Ok(None),
                _ => update::update(&mut next, &self.data, &event),
            };
            match outcome {
                // It leaves the screen as it is, and so the waiting keys too.
                Ok(Some(Effect::Redraw)) => {
                    self.input.remove(waiting);
                    return Some(Effect::Redraw);
                }
                Ok(effect) => {
                    self.state = next;
                    self.input.drain(..=waiting);
                    waiting = 0;
                    if effect.is_some() {
                        return effect;
                    }
                }
                Err(_) if !overtaking => break,
                // By the time of the answer, something else may be under the pointer.
                Err(_) if event.is_mouse() => _ = self.input.remove(waiting),
                Err(_) => waiting += 1,
            }
        }
        self.state.keys_wait = !self.input.is_empty();
        None
    }

    /// Makes the choices that had to wait for an answer, if it has come.
    fn settle(&mut self) {
        if self.state.sites.awaits_finding {
            self.offer_finding();
        }
        update::reach_goal(&mut self.state, &self.data);
    }

    /// The first screen is about memory that is held. Churn can wait for `n`.
    fn offer_finding(&mut self) {
        if self.offered == Some(choice(&self.state)) {
            let Ok(notes) = self.data.notes(&self.state) else { return };
            let first = notes.first().and_then(|note| note.finding.as_ref());
            if let Some(first) = first.filter(|first| first.kind != Kind::Churn) {
                update::select_finding(&mut self.state, first, 0);
            }
            self.offered = Some(choice(&self.state));
        }
        self.state.sites.awaits_finding = false;
    }

    pub(crate) fn draw(&mut self, area: Rect) -> Frame {
        self.settle();
        let subject = (self.state.tab, self.state.scope(), area);
        // Another scope's figures must not show at all, even in grey.
        self.earlier.take_if(|(earlier, _)| *earlier != subject);
        let mut buffer = Buffer::empty(area);
        let mut canvas = Canvas::new(&mut buffer, self.theme);
        canvas.earlier = self.earlier.as_ref().map(|(_, buffer)| buffer);
        canvas.work = self.state.work;
        view::draw(&mut canvas, &mut self.state, &self.data);
        let (targets, open) = (canvas.targets, self.data.end_round());
        if open.is_empty() && self.state.overlay.is_none() {
            self.earlier = Some((subject, buffer.clone()));
        }
        self.theme.finish(&mut buffer);
        Frame { buffer, targets, open }
    }

    pub(crate) fn follows(&self) -> bool {
        self.follower.is_some() && !self.until_complete || !self.data.recording.complete()
    }

    /// Tells whether the screen has to be drawn again. It does nothing while a query runs.
    pub(crate) fn follow(&mut self) -> bool {
        let Some(data) = Arc::get_mut(&mut self.data) else { return false };
        let state = &mut self.state;
        self.offered.take_if(|offered| *offered != choice(state) || state.stacks.opened.is_some());
        let recording = &mut data.recording;
        let kept = Kept::of(state, recording);
        let followed = match &mut self.follower {
            Some(follower) => follower(recording),
            None => crate::refresh(recording),
        };
        match followed {
            Ok(Followed::Unchanged) => return note_silence(data, self.last_grew),
            Ok(Followed::Grew) => {}
            Ok(Followed::Replaced) => kept.restore(state, recording),
            Err(cause) => {
                let message = Some(format!("{CANNOT_FOLLOW}: {cause}"));
                let is_new = std::mem::replace(&mut state.message, message) != state.message;
                return note_silence(data, self.last_grew) || is_new;
            }
        }
        state.clock.follow(recording);
        state.message.take_if(|message| message.starts_with(CANNOT_FOLLOW));
        data.news = News::Fresh;
        data.forget();
        self.last_grew = Some(Instant::now());
        if let Some(offered) = &mut self.offered {
            // Its site may have a new id.
            *offered = choice(state);
            state.sites.awaits_finding = true;
        }
        true
    }
}

/// Tells whether the header has something else to say.
fn note_silence(data: &mut Data, last_grew: Option<Instant>) -> bool {
    let silence = last_grew.map_or(Duration::ZERO, |grew| grew.elapsed());
    if silence < SILENCE || data.recording.complete() {
        return false;
    }
    if data.news == News::Fresh {
        // The notes left out the warning that the file may be cut short.
        data.forget();
    }
    let seconds = silence.as_secs();
    let news = News::Silent { seconds: if seconds < 60 { seconds } else { seconds / 60 * 60 } };
    std::mem::replace(&mut data.news, news) != news
}
