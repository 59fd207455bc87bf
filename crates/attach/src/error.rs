//! Why a process cannot be attached to, in words for the user.

use std::io;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] heaplapse_trace::Error),
    #[error("it is statically linked")]
    Static,
    #[error("it is a 32-bit program")]
    ThirtyTwoBit,
    #[error("it uses another C library than glibc")]
    Foreign,
    #[error("it has a sanitizer's allocator")]
    Sanitizer,
    #[error("its loader has not finished starting it")]
    Starting,
    #[error("it is stopped. Continue it first, with kill -CONT")]
    Suspended,
    #[error("it has a shadow stack, which allows no call from outside")]
    ShadowStack,
    #[error("it is being recorded already")]
    Taken,
    #[error(
        "it has the recorder of another build of heaplapse, which cannot be unloaded. Attach with that build"
    )]
    OtherBuild,
    #[error(
        "it has a seccomp filter, which cannot be read. That takes CAP_SYS_ADMIN, outside any filter ({0})"
    )]
    UnreadableFilter(io::Error),
    #[error("its seccomp filter forbids {0}, which recording needs")]
    Forbidden(&'static str),
    #[error("no safe moment came in {} s: {}", crate::visit::PATIENCE.as_secs(), .0)]
    NoMoment(&'static str),
    #[error("its loader did not take the recorder: {0}")]
    NotLoaded(String),
    #[error("another tool has changed the code of its allocator")]
    Patched,
    #[error("the recorder could not {0}")]
    Failed(&'static str),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Trace(error.into())
    }
}
