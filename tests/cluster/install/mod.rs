//! Tests of `holdfast doctor`, and that the chart keeps up with the program. The chart itself is
//! installed by `tests/node`.

mod chart;
mod doctor;
