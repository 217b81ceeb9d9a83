//! Turns findings into tables and a chart.

mod chart;
mod tables;

pub use chart::chart;
pub use tables::tables;

use crate::finding::Finding;
use crate::rows::Row;

pub struct Outcome<'a> {
    pub row: &'a Row,
    /// `None` if the row failed.
    pub findings: Option<Vec<Finding>>,
}
