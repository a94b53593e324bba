//! The samples of every measure, and their table.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::arena::Side;

#[derive(Default, Serialize, Deserialize)]
pub struct Results(Vec<(String, BTreeMap<Side, Vec<f64>>)>);

impl Results {
    pub fn add(&mut self, measure: &str, side: Side, sample: f64) {
        println!("  {side:?}: {measure}: {}", figure(sample));
        let at = self.0.iter().position(|(name, _)| name == measure).unwrap_or_else(|| {
            self.0.push((measure.to_owned(), BTreeMap::new()));
            self.0.len() - 1
        });
        let samples = self.0[at].1.entry(side).or_default();
        samples.push(sample);
        samples.sort_by(f64::total_cmp);
    }

    pub fn median(&self, measure: &str, side: Side) -> Option<f64> {
        let samples = self.0.iter().find(|(name, _)| name == measure)?.1.get(&side)?;
        Some(samples[samples.len() / 2])
    }

    pub fn save(&self, scenario: &str) {
        // A run of one side alone is for tuning, and compares nothing.
        if Side::ALL.into_iter().all(Side::takes_part) {
            std::fs::write(file(scenario), serde_json::to_vec_pretty(self).unwrap()).unwrap();
        }
    }

    pub fn load(scenarios: &[&str]) -> Self {
        let saved = scenarios.iter().filter_map(|scenario| std::fs::read(file(scenario)).ok());
        Self(saved.flat_map(|json| serde_json::from_slice::<Self>(&json).unwrap().0).collect())
    }

    /// Medians, each with its range.
    pub fn table(&self) -> String {
        let mut text =
            "| Measure | Karpenter | With the guard | Holdfast |\n|---|---|---|---|\n".to_owned();
        for (measure, sides) in &self.0 {
            let cell = |side| match sides.get(&side).map(Vec::as_slice) {
                Some(all @ [least, .., most]) if least < most => {
                    let [median, least, most] = [all[all.len() / 2], *least, *most].map(figure);
                    format!("{median} ({least} to {most})")
                }
                Some([only, ..]) => figure(*only),
                _ => String::new(),
            };
            text += &format!("| {measure} | {} |\n", Side::ALL.map(cell).join(" | "));
        }
        text
    }
}

fn file(scenario: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("compare-{scenario}.json"))
}

/// At least three digits.
pub fn figure(value: f64) -> String {
    let decimals = match value {
        _ if value.fract() == 0.0 || value >= 100.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}
