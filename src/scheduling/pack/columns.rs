//! Cutting stock by column generation: which patterns to buy, and how many of each.
//!
//! The linear program prices each row, knapsacks look for nodes that are worth more than they cost
//! at those prices, and the two alternate. The fractional answer is then made whole by buying its
//! surest patterns and solving again for the pods that are left. Effort is bounded by counts, never
//! by a clock, so equal input gives an equal plan.

use rustc_hash::FxHashSet;

use super::amounts;
use super::knapsack::Knapsack;
use super::simplex::{Pattern, Program, TOLERANCE};
use super::{Kind, Row};

const FIRST_ROUNDS: usize = 40;
const LATER_ROUNDS: usize = 3;
/// Rounds stop once they lower the cost by less than this share.
const WORTHWHILE: f64 = 1e-4;

/// Patterns, each with how many times to buy it. Rows that no kind holds are left out.
pub fn solve(rows: &[Row], kinds: &[Kind]) -> Vec<(Pattern, u32)> {
    let mut left: Vec<u32> = rows.iter().map(|row| row.count).collect();
    let mut held = vec![false; rows.len()];
    kinds.iter().flat_map(|kind| &kind.rows).for_each(|&row| held[row] = true);
    left.iter_mut().zip(held).filter(|(_, held)| !held).for_each(|(left, _)| *left = 0);

    let (mut bought, mut known) = (Vec::new(), Vec::new());
    let mut rounds = FIRST_ROUNDS;
    while left.iter().any(|&count| count > 0) {
        let rest = Residual::new(rows, kinds, &left);
        let program = rest.relax(&known, rounds);
        rounds = LATER_ROUNDS;
        known = rest.promising(&program);

        let mut used: Vec<(Pattern, f64)> =
            program.solution().map(|(p, times)| (rest.widen(p), times)).collect();
        used.sort_by(|a, b| b.1.total_cmp(&a.1));
        let whole = used.iter().take_while(|(_, times)| *times > 1.0 - 1e-6).count();
        if whole == 0 {
            // Dear nodes go first, while there are still small pods to fill them with.
            let merit =
                |(pattern, times): &(Pattern, f64)| times * times * kinds[pattern.kind].cost.sqrt();
            used.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
        }
        let before = bought.len();
        let batch = if whole > 0 { whole } else { 1 + used.len() / 16 };
        for (pattern, times) in used.into_iter().take(batch) {
            let possible =
                pattern.pods.iter().map(|&(row, count)| left[row] / count).min().unwrap_or(0);
            let times = ((times + 1e-6) as u32).max(1).min(possible);
            if times > 0 {
                pattern.pods.iter().for_each(|&(row, count)| left[row] -= count * times);
                bought.push((pattern, times));
            }
        }
        if bought.len() == before {
            break;
        }
    }
    bought
}

/// The problem for the pods that are left, with its rows numbered afresh.
struct Residual {
    rows: Vec<Row>,
    kinds: Vec<Kind>,
    /// By row, its number in the whole problem.
    original: Vec<usize>,
    /// The reverse.
    renumbered: Vec<Option<usize>>,
}

impl Residual {
    fn new(rows: &[Row], kinds: &[Kind], left: &[u32]) -> Self {
        let original: Vec<usize> = (0..rows.len()).filter(|&row| left[row] > 0).collect();
        let mut renumbered = vec![None; rows.len()];
        original.iter().enumerate().for_each(|(new, &old)| renumbered[old] = Some(new));
        let narrow = |kind: &Kind| Kind {
            rows: kind.rows.iter().filter_map(|&row| renumbered[row]).collect(),
            room: kind.room.clone(),
            cost: kind.cost,
        };
        Self {
            rows: original
                .iter()
                .map(|&row| Row { count: left[row], ..rows[row].clone() })
                .collect(),
            kinds: kinds.iter().map(narrow).collect(),
            original,
            renumbered,
        }
    }

    fn widen(&self, pattern: &Pattern) -> Pattern {
        let pods = pattern.pods.iter().map(|&(row, count)| (self.original[row], count)).collect();
        Pattern { kind: pattern.kind, pods }
    }

    /// The columns worth carrying into the next residual problem.
    fn promising(&self, program: &Program) -> Vec<Pattern> {
        let mut ranked: Vec<_> =
            program.columns.iter().map(|(p, cost)| (p, p.worth(&program.prices) / cost)).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked
            .iter()
            .take(6 * self.rows.len() + 20)
            .map(|(pattern, _)| self.widen(pattern))
            .collect()
    }

    fn relax(&self, known: &[Pattern], rounds: usize) -> Program {
        let counts: Vec<u32> = self.rows.iter().map(|row| row.count).collect();
        let mut program = Program::new(&counts, self.single_row_patterns());
        let mut seen: FxHashSet<Pattern> =
            program.columns.iter().map(|column| column.0.clone()).collect();
        let mut offer = |program: &mut Program, pattern: Pattern| {
            let pattern = self.downsize(pattern);
            if !pattern.pods.is_empty() && seen.insert(pattern.clone()) {
                let cost = self.kinds[pattern.kind].cost;
                program.columns.push((pattern, cost));
            }
        };
        for pattern in known {
            let clip = |&(row, count): &(usize, u32)| {
                self.renumbered[row].map(|row| (row, count.min(counts[row])))
            };
            offer(
                &mut program,
                Pattern {
                    kind: pattern.kind,
                    pods: pattern.pods.iter().filter_map(clip).collect(),
                },
            );
        }
        program.optimize();

        let mut idle = 0;
        for _ in 0..rounds {
            let (cost, columns) = (program.cost(), program.columns.len());
            self.bargains(&program).into_iter().for_each(|pattern| offer(&mut program, pattern));
            program.optimize();
            idle = if program.cost() > cost * (1.0 - WORTHWHILE) { idle + 1 } else { 0 };
            if program.columns.len() == columns || idle == 3 {
                break;
            }
        }
        program
    }

    /// For each row, the node that holds it alone at the lowest cost a pod.
    fn single_row_patterns(&self) -> Vec<(Pattern, f64)> {
        let mut best = vec![(f64::INFINITY, 0, 1); self.rows.len()];
        let prices = vec![0.0; self.rows.len()];
        for (number, kind) in self.kinds.iter().enumerate() {
            let knapsack = Knapsack::new(&self.rows, kind, &prices);
            for &row in &kind.rows {
                let count = knapsack.space_for(row, &[], &kind.room);
                if kind.cost / f64::from(count) < best[row].0 {
                    best[row] = (kind.cost / f64::from(count), number, count);
                }
            }
        }
        let column = |(row, (_, kind, count))| {
            (Pattern { kind, pods: vec![(row, count)] }, self.kinds[kind as usize].cost)
        };
        best.into_iter().enumerate().map(column).collect()
    }

    /// Patterns that are worth more than they cost at the program's prices.
    fn bargains(&self, program: &Program) -> Vec<Pattern> {
        let knapsack = |kind: usize| Knapsack::new(&self.rows, &self.kinds[kind], &program.prices);
        let mut starts = Vec::new();
        for (number, kind) in self.kinds.iter().enumerate() {
            let knapsack = knapsack(number);
            if knapsack.ceiling() > kind.cost {
                let (pods, worth) = knapsack.fill(&[]);
                starts.push((worth / kind.cost, Pattern { kind: number, pods }));
            }
        }
        starts.sort_by(|a, b| b.0.total_cmp(&a.0));
        starts.truncate(12);
        // A pattern in use is worth exactly its cost, so any improvement on it is a bargain.
        let starts =
            starts.iter().map(|start| &start.1).chain(program.solution().map(|used| used.0));
        starts
            .map(|start| knapsack(start.kind).polish(start.kind, &start.pods))
            .filter(|(pattern, worth)| *worth > self.kinds[pattern.kind].cost * (1.0 + TOLERANCE))
            .map(|(pattern, _)| pattern)
            .collect()
    }

    /// Moves a pattern to the cheapest kind that holds it.
    fn downsize(&self, mut pattern: Pattern) -> Pattern {
        let mut load = vec![0; self.kinds[pattern.kind].room.len()];
        for &(row, count) in &pattern.pods {
            load.iter_mut()
                .zip(&self.rows[row].demand)
                .for_each(|(load, demand)| *load += demand * i64::from(count));
        }
        let holds = |kind: &Kind| {
            amounts::fits(&load, &kind.room)
                && pattern.pods.iter().all(|pods| kind.rows.binary_search(&pods.0).is_ok())
        };
        pattern.kind = self.kinds[..pattern.kind].iter().position(holds).unwrap_or(pattern.kind);
        pattern
    }
}
