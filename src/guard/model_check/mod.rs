//! Explores every interleaving of a hold, a lease, an eviction, a binding and a taint on one pod
//! and one node, with a stale cache, a crash and the lapse of claims. The verdicts come from the
//! real decision code; the model supplies etcd's conditional writes and the API server's retries.

mod callers;
mod store;

use stateright::{Checker, Model, Property};

use self::callers::{Caller, Step};
use self::store::Store;
use super::facts::Policy;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct World {
    store: Store,
    steps: Vec<(Caller, Step)>,
    /// The pod was held when its binding was sent, and the guard did not fail open on it.
    fenced_binding: bool,
    crashed: bool,
    lapsed: bool,
}

impl World {
    fn won(&self, caller: Caller) -> bool {
        self.steps.contains(&(caller, Step::Won))
    }
}

#[derive(Debug, Clone, PartialEq)]
enum Action {
    Advance(usize),
    /// The replica that serves this caller dies.
    Crash(usize),
    /// Every claim runs out. The API server has abandoned the requests that they covered.
    Lapse,
    RefreshPod,
    RefreshNode,
}

struct Races {
    policy: Policy,
    callers: Vec<Caller>,
    bound: bool,
}

impl Model for Races {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let steps: Vec<_> = self.callers.iter().map(|caller| (*caller, Step::Idle)).collect();
        let world = |store| World {
            store,
            steps: steps.clone(),
            fenced_binding: false,
            crashed: false,
            lapsed: false,
        };
        Store::beginnings(self.bound).map(world).into()
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        actions.extend([Action::RefreshPod, Action::RefreshNode]);
        actions.extend((!world.lapsed).then_some(Action::Lapse));
        for (index, (caller, step)) in world.steps.iter().enumerate() {
            actions.extend(
                (!matches!(step, Step::Won | Step::Lost)).then_some(Action::Advance(index)),
            );
            // The rule against erasing a claim fails open, which the manual states as a limit.
            let crashes = !world.crashed && step.in_guard() && *caller != Caller::Erase;
            actions.extend(crashes.then_some(Action::Crash(index)));
        }
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = world.clone();
        match action {
            Action::Advance(index) => {
                let (caller, step) = &world.steps[index];
                if (*caller, step) == (Caller::Bind, &Step::Idle) {
                    next.fenced_binding = world.store.pod.hold(world.store.now).is_some();
                }
                next.steps[index].1 = caller.advance(step, &mut next.store, &self.policy);
            }
            Action::Crash(index) => {
                next.crashed = true;
                let (caller, step) = &mut next.steps[index];
                *step = match step {
                    Step::Judging(request, ..) | Step::Claiming(request, _)
                        if *caller == Caller::Bind =>
                    {
                        next.fenced_binding = false;
                        Step::Admitted(request.clone())
                    }
                    _ => Step::Idle,
                };
            }
            Action::Lapse => {
                next.lapsed = true;
                next.store.now += jiff::SignedDuration::from_mins(2);
                for (_, step) in next.steps.iter_mut().filter(|(_, step)| *step != Step::Won) {
                    *step = Step::Idle;
                }
            }
            Action::RefreshPod => next.store.cached_pod = world.store.pod.clone(),
            Action::RefreshNode => next.store.cached_node = world.store.node.clone(),
        }
        (next != *world).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        use Caller::{Bind, Evict, Hold, Lease, Taint};
        vec![
            Property::always(HOLD_KEPT, |_, w: &World| !(w.won(Hold) && w.won(Evict))),
            Property::always(NOT_BOTH, |_, w: &World| {
                !(w.fenced_binding && w.won(Bind) && w.won(Taint))
            }),
            Property::always(LEASE_KEPT, |_, w: &World| {
                !(w.won(Lease) && (w.won(Evict) || w.won(Taint)))
            }),
            // Refusing everything would keep every promise.
            Property::sometimes("holds win", |_, w: &World| w.won(Hold) || w.won(Lease)),
            Property::sometimes("evictions win", |_, w: &World| w.won(Evict)),
        ]
    }
}

const HOLD_KEPT: &str = "an accepted hold is never evicted";
const NOT_BOTH: &str = "a held pod's binding and a taint never both succeed";
const LEASE_KEPT: &str = "a granted lease is never evicted or tainted";

fn check(policy: Policy, callers: &[Caller], bound: bool) -> impl Checker<Races> + use<> {
    let checker = Races { policy, callers: callers.to_vec(), bound }.checker().spawn_dfs().join();
    println!("{callers:?}: {} states", checker.unique_state_count());
    checker
}

const ALL_FOUR: [Caller; 4] = [Caller::Hold, Caller::Evict, Caller::Bind, Caller::Taint];

#[test]
fn with_claims_no_promise_is_broken() {
    check(Policy::default(), &ALL_FOUR, false).assert_properties();
    check(Policy::default(), &[Caller::Hold, Caller::Evict, Caller::Erase], true)
        .assert_properties();
    check(Policy::default(), &[Caller::Lease, Caller::Evict, Caller::Taint], true)
        .assert_properties();
}

#[test]
fn without_claims_each_promise_is_broken() {
    let unclaimed = || Policy { claim_ttl: None, ..Policy::default() };
    let checker = check(unclaimed(), &ALL_FOUR, false);
    checker.assert_any_discovery(HOLD_KEPT);
    checker.assert_any_discovery(NOT_BOTH);
    check(unclaimed(), &[Caller::Lease, Caller::Evict], true).assert_any_discovery(LEASE_KEPT);
}
