//! Tests of the chart and of an installation.
