//! Fills one node with the pods that are worth most at given prices.

use super::simplex::Pattern;
use super::{Kind, Row};

pub struct Knapsack<'k> {
    rows: &'k [Row],
    kind: &'k Kind,
    prices: &'k [f64],
    /// The rows that are worth something and fit the empty node.
    useful: Vec<usize>,
}

/// A node being filled.
#[derive(Clone)]
struct Load {
    pods: Vec<(usize, u32)>,
    room: Vec<i64>,
    worth: f64,
}

impl<'k> Knapsack<'k> {
    pub fn new(rows: &'k [Row], kind: &'k Kind, prices: &'k [f64]) -> Self {
        let useful = kind.rows.iter().copied().filter(|&row| prices[row] > 1e-12).collect();
        Self { rows, kind, prices, useful }
    }

    /// No pattern is worth more: the least that any one resource allows, if it were the only one.
    pub fn ceiling(&self) -> f64 {
        let by_resource = self.kind.room.iter().enumerate().map(|(dimension, &room)| {
            let density = |&row: &usize| self.prices[row] / self.rows[row].demand[dimension] as f64;
            self.useful.iter().map(density).fold(0.0, f64::max) * (room as f64).max(1e-9)
        });
        let everything =
            self.useful.iter().map(|&row| self.prices[row] * f64::from(self.rows[row].count));
        by_resource.fold(everything.sum(), f64::min)
    }

    /// A greedy fill of what `start` leaves free, with its worth.
    pub fn fill(&self, start: &[(usize, u32)]) -> (Vec<(usize, u32)>, f64) {
        let mut load = self.load(start);
        self.top_up(&mut load, usize::MAX);
        (load.pods, load.worth)
    }

    /// Takes out a few pods at a time and refills, for as long as that gains.
    pub fn polish(&self, kind: usize, start: &[(usize, u32)]) -> (Pattern, f64) {
        let mut best = self.load(start);
        self.top_up(&mut best, usize::MAX);
        for _ in 0..4 {
            let before = best.worth;
            let mut at = 0;
            while let Some(&(row, held)) = best.pods.get(at) {
                for out in [1, 2, held.div_ceil(2).max(3)].into_iter().filter(|&out| out <= held) {
                    let mut trial = best.clone();
                    self.change(&mut trial, row, -i64::from(out));
                    self.top_up(&mut trial, row);
                    self.top_up(&mut trial, usize::MAX);
                    if trial.worth > best.worth * (1.0 + 1e-9) {
                        best = trial;
                        break;
                    }
                }
                at += 1;
            }
            if best.worth <= before {
                break;
            }
        }
        best.pods.sort_unstable();
        (Pattern { kind, pods: best.pods }, best.worth)
    }

    /// How many more of the row fit.
    pub fn space_for(&self, row: usize, pods: &[(usize, u32)], room: &[i64]) -> u32 {
        let Row { demand, count, cap } = &self.rows[row];
        let held = pods.iter().find(|held| held.0 == row).map_or(0, |held| held.1);
        let mut space = count.saturating_sub(held);
        if let Some((group, most)) = *cap {
            let peers =
                pods.iter().filter(|held| self.rows[held.0].cap.is_some_and(|cap| cap.0 == group));
            let (held, most) = peers.fold((0, most), |(sum, most), &(peer, held)| {
                (sum + held, most.min(self.rows[peer].cap.map_or(most, |cap| cap.1)))
            });
            space = space.min(most.saturating_sub(held));
        }
        let each = demand.iter().zip(room).filter(|(demand, _)| **demand > 0);
        each.fold(i64::from(space), |space, (demand, room)| space.min(room / demand)) as u32
    }

    fn load(&self, pods: &[(usize, u32)]) -> Load {
        let mut load = Load { pods: Vec::new(), room: self.kind.room.clone(), worth: 0.0 };
        for &(row, count) in pods.iter().filter(|pods| self.prices[pods.0] > 1e-12) {
            self.change(&mut load, row, count.into());
        }
        load
    }

    /// Repeatedly adds the row that is worth most for the share that it takes of what is left,
    /// which steers toward using up every resource together.
    fn top_up(&self, load: &mut Load, except: usize) {
        let mut open: Vec<usize> = Vec::with_capacity(self.useful.len());
        open.extend(self.useful.iter().filter(|&&row| row != except));
        let mut scarcity = vec![0.0; load.room.len()];
        loop {
            for (scarcity, &room) in scarcity.iter_mut().zip(&load.room) {
                *scarcity = 1.0 / (room as f64).max(1e-9);
            }
            let (mut best, mut bar, mut kept) = (None, 0.0, 0);
            for at in 0..open.len() {
                let row = open[at];
                let demand = &self.rows[row].demand;
                let (mut sum, mut peak) = (0.0, 0.0);
                for dimension in 0..demand.len() {
                    let share = demand[dimension] as f64 * scarcity[dimension];
                    sum += share;
                    if share > peak {
                        peak = share;
                    }
                }
                if peak > 1.0 + 1e-12 {
                    continue;
                }
                // Near the end, what counts is how much of the gap whole pods can fill.
                let whole = if peak > 0.2 { (1.0 / peak + 1e-9).floor() * peak } else { 1.0 };
                let score = self.prices[row] * (1.0 + whole) / (peak + SUM_WEIGHT * sum);
                if score > bar {
                    (best, bar) = (Some(kept), score);
                }
                open[kept] = row;
                kept += 1;
            }
            open.truncate(kept);
            let Some(at) = best else { return };
            let space = self.space_for(open[at], &load.pods, &load.room);
            if space > 0 {
                self.change(load, open[at], space.div_ceil(2).into());
            }
            if space <= 1 {
                open.swap_remove(at);
            }
        }
    }

    fn change(&self, load: &mut Load, row: usize, count: i64) {
        load.room
            .iter_mut()
            .zip(&self.rows[row].demand)
            .for_each(|(room, demand)| *room -= demand * count);
        load.worth += self.prices[row] * count as f64;
        match load.pods.iter().position(|held| held.0 == row) {
            Some(at) if i64::from(load.pods[at].1) == -count => drop(load.pods.remove(at)),
            Some(at) => load.pods[at].1 = (i64::from(load.pods[at].1) + count) as u32,
            None => load.pods.push((row, count as u32)),
        }
    }
}

/// How much the resources that a pod does not run out of first count against it.
const SUM_WEIGHT: f64 = 0.1;
