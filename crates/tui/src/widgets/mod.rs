//! Ways to draw, which know nothing of any one tab.

pub(crate) mod bars;
pub(crate) mod canvas;
pub(crate) mod chart;
pub(crate) mod flame;
pub(crate) mod stack;
pub(crate) mod table;
