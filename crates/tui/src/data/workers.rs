//! The ranks, tasks or executors of a job, in the order chosen.

use std::cmp::Reverse;
use std::sync::Arc;

use heaplapse_analysis::{Metric, Scope, Worker};

use super::{Answer, Data, Query};
use crate::state::{ChosenWorker, State};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum WorkerColumn {
    #[default]
    Name,
    Host,
    Metric(Metric),
    Bar,
}

const COMPARING: Query = Query::new("comparing the workers");

impl Data {
    fn workers(&self, scope: &Scope) -> Answer<Arc<Vec<Worker>>> {
        self.ask(COMPARING, scope.clone(), |data, scope| Ok(data.recording.workers(scope)?))
    }

    pub(crate) fn has_workers(&self, state: &State) -> Answer<bool> {
        Ok(!self.workers(&state.scope())?.is_empty())
    }

    pub(crate) fn shows_workers(&self, state: &State) -> Answer<bool> {
        Ok(!state.threads.as_tree && self.has_workers(state)?)
    }

    pub(crate) fn worker_rows(&self, state: &State) -> Answer<Arc<Vec<Worker>>> {
        self.ask(COMPARING, (state.moment(), state.threads.worker_order), |data, (scope, order)| {
            let mut workers = data.workers(scope)?.to_vec();
            let most = |metric: Metric| move |worker: &Worker| Reverse(metric.amount(&worker.figures));
            match order.by {
                WorkerColumn::Name => {}
                WorkerColumn::Host => workers.sort_by(|a, b| a.host.cmp(&b.host)),
                WorkerColumn::Metric(metric) => workers.sort_by_key(most(metric)),
                WorkerColumn::Bar => workers.sort_by_key(most(Metric::PeakBytes)),
            }
            if order.inverted {
                workers.reverse();
            }
            Ok(workers)
        })
    }

    /// `scope` narrowed by the host and labels in which `worker` differs from any process.
    pub(crate) fn narrowed_to_worker(&self, scope: &Scope, worker: &Worker) -> Scope {
        let (processes, shared) = (self.recording.processes(), &self.recording.header().labels);
        let mut labels = worker.labels.clone();
        labels.retain(|key, value| {
            processes.iter().any(|other| other.labels.get(key).or(shared.get(key)) != Some(value))
        });
        let host = processes.iter().any(|other| other.host != worker.host).then(|| worker.host.clone());
        Scope { host, labels, ..scope.clone() }
    }
}

impl State {
    pub(crate) fn selected_worker(&self, workers: &[Worker]) -> usize {
        let chosen = match &self.threads.worker {
            ChosenWorker::Oddest => None,
            ChosenWorker::First => Some(0),
            ChosenWorker::Named(name) => workers.iter().position(|worker| worker.name == *name),
        };
        let oddness = |&at: &usize| Reverse(workers[at].oddness());
        chosen.or((0..workers.len()).min_by_key(oddness)).unwrap_or(0)
    }
}
