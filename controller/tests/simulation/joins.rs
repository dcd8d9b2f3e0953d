//! Every join against seeded orders of receipts, among them repeated and foreign ones.

use jiff::Timestamp;
use terrarium_controller::join::{Join, Rule};
use terrarium_receipt::{Expect, Ticket, Tree, Verdict, sign};

use crate::world::{self, Dice, Keys, not_passed, passed, shell};

/// `None` is a run with no receipt that can be trusted.
const ENDS: [Option<Verdict>; 5] =
    [Some(Verdict::Passed), Some(Verdict::Failed), Some(Verdict::Unproven), Some(Verdict::Cancelled), None];

/// What a join means, once every run has ended.
fn succeeds(rule: Rule, ends: &[Option<Verdict>]) -> bool {
    let passes = ends.iter().filter(|end| **end == ENDS[0]).count();
    match rule {
        Rule::All | Rule::Settled => passes == ends.len(),
        Rule::Any => passes > 0,
        Rule::Quorum(count) => passes >= count,
        Rule::Race => ends.iter().find(|end| **end != Some(Verdict::Cancelled)) == Some(&ENDS[0]),
    }
}

#[test]
fn a_join_is_decided_exactly_when_the_rest_cannot_change_it() {
    let (keys, tree) = (Keys::new(), Tree::default());
    let receipt = |ticket: &Ticket, verdict| {
        let run = world::run(ticket.clone(), Some(shell("true")), &tree, &tree, Timestamp::UNIX_EPOCH);
        let result = if verdict == Verdict::Passed { passed(run) } else { not_passed(run, verdict, None) };
        keys.verify(&sign(&result, &keys.own).unwrap(), &Expect::default()).unwrap()
    };
    for seed in 0..500 {
        let mut dice = Dice(seed);
        let count = 1 + dice.below(6);
        let quorum = Rule::Quorum(1 + dice.below(count));
        let rule = dice.pick(&[Rule::All, Rule::Settled, Rule::Any, Rule::Race, quorum]);
        assert_eq!(rule.to_string().parse(), Ok(rule));
        let mut open: Vec<_> = (0..count).map(|_| dice.ticket()).collect();
        let (mut join, mut ends) = (Join::new(rule, &open), Vec::new());
        while !open.is_empty() {
            let ticket = open.swap_remove(dice.below(open.len()));
            let foreign = dice.ticket();
            let strays = [Ticket { run_id: ticket.run_id, ..foreign.clone() }, foreign];
            let stray = dice.below(6);
            strays.get(stray).inspect(|stray| join.on_receipt(&receipt(stray, Verdict::Passed)));
            let end = if dice.one_in(3) { ENDS[0] } else { dice.pick(&ENDS) };
            match end {
                Some(verdict) => join.on_receipt(&receipt(&ticket, verdict)),
                None => join.lose(ticket.run_id),
            }
            if stray == 2 {
                join.on_receipt(&receipt(&ticket, Verdict::Passed));
            }
            ends.push(end);
            let [best, worst] = [ENDS[0], ENDS[1]]
                .map(|rest| succeeds(rule, &[ends.clone(), vec![rest; open.len()]].concat()));
            let is_decided = best == worst && (rule != Rule::Settled || open.is_empty());
            assert_eq!(join.outcome(), is_decided.then_some(best), "seed {seed}: {rule} after {ends:?}");
        }
    }
}
