//! Calls of the function that steers the recorder.

use heaplapse_shm::control::{Request, Step, answer};

use crate::Error;
use crate::moment::LOADER_BUSY;
use crate::visit::{Guest, Try, Visit};

/// Room for the recorder's mappings, and for the jumps of several allocators.
const OUTPUT_WORDS: usize = 8192;
const REQUEST_WORDS: usize = size_of::<Request>() / 8;

macro_rules! word_of {
    ($field:ident) => {
        std::mem::offset_of!(Request, $field) / 8
    };
}

pub(crate) struct Reply {
    pub(crate) answer: u64,
    progress: u64,
    pub(crate) output: Vec<u64>,
    pub(crate) detours: u64,
}

/// The address of the function.
#[derive(Clone, Copy)]
pub(crate) struct Control(pub(crate) u64);

impl Control {
    pub(crate) fn call(
        self,
        guest: &mut Guest,
        step: Step,
        input: &[u8],
        progress: u64,
    ) -> Result<Reply, Error> {
        let output = guest.thread.reserve(8 * OUTPUT_WORDS)?;
        let mut request = [0; REQUEST_WORDS];
        request[word_of!(step)] = step as u64;
        request[word_of!(progress)] = progress;
        request[word_of!(input)] = guest.thread.place(input)?;
        request[word_of!(input_bytes)] = input.len() as u64;
        request[word_of!(output)] = output;
        request[word_of!(output_words)] = OUTPUT_WORDS as u64;
        let place = guest.thread.place(object::pod::bytes_of_slice(&request))?;
        guest.thread.call(self.0, &[place], &mut guest.sandbox)?;

        let memory = &guest.process.memory;
        let request = memory.words(place, REQUEST_WORDS)?;
        Ok(Reply {
            answer: request[word_of!(answer)],
            progress: request[word_of!(progress)],
            output: memory.words(output, OUTPUT_WORDS.min(request[word_of!(output_words)] as usize))?,
            detours: request[word_of!(detours)],
        })
    }

    /// Makes a step at as many safe moments as it takes. The recorder first learns what it must not call.
    pub(crate) fn make(self, visit: &mut Visit, step: Step, input: &[u8]) -> Result<Reply, Error> {
        let mut progress = 0;
        visit.at_safe_moment(|guest| {
            self.pass_filters(guest)?;
            let reply = self.call(guest, step, input, progress)?;
            progress = reply.progress;
            Ok(match reply.answer {
                answer::AGAIN => Try::Again(LOADER_BUSY),
                _ => Try::Done(reply),
            })
        })
    }

    fn pass_filters(self, guest: &mut Guest) -> Result<(), Error> {
        for filter in &guest.sandbox.filters {
            self.call(guest, Step::Filter, object::pod::bytes_of_slice(filter), 0)?;
        }
        Ok(())
    }
}
