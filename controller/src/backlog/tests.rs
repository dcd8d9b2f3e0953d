use super::*;

fn parse(text: &str) -> Backlog {
    Backlog::parse(text.to_owned(), Dialect::AsWritten)
}

fn open_in(backlog: &Backlog) -> Vec<&str> {
    backlog.open().map(|(_, item)| item.text.as_str()).collect()
}

#[test]
fn items_are_found_as_people_write_them_and_edits_keep_the_rest() {
    let text = "\u{feff}# Plan\r\n\r\n* [X] old\r\n* [ ] deploy\r\n  to production (Gated: keys)\r\n  1. [ ] inner (prepare: x)\r\n\r\n```\r\n- [ ] example\r\n```";
    let mut backlog = parse(text);
    let open = |backlog: &Backlog| {
        backlog.open().map(|(place, item)| (place, item.text.clone(), item.needs)).collect::<Vec<_>>()
    };
    assert_eq!(
        open(&backlog),
        [
            (1, "deploy to production (Gated: keys)".into(), Needs::Everything),
            (2, "inner (prepare: x)".into(), Needs::Everything)
        ]
    );
    backlog.tick_off(2);
    backlog.add("new\n- [x] thing");
    backlog.add("old");
    assert_eq!(backlog.text(), text.replace("[ ] inner", "[x] inner") + "\r\n- [ ] new - [x] thing\r\n");
    assert_eq!(open(&backlog).len(), 2);
}

#[test]
fn a_tick_does_not_turn_its_box_into_a_link() {
    for (text, ticked) in [("- [ ](maybe) a\n- b", "- [x] (maybe) a\n- b"), ("[ ]: a\n- b", "[x] : a\n- b")] {
        let mut backlog = parse(text);
        backlog.tick_off(0);
        assert_eq!(backlog.text(), ticked);
        assert_eq!(open_in(&parse(ticked)), ["b"]);
    }
}

#[test]
fn a_carriage_return_alone_ends_a_line() {
    let mut backlog = parse("# Plan\r\r- [ ] a\r- [ ] b\r");
    assert_eq!(open_in(&backlog), ["a", "b"]);
    assert_eq!(backlog.context(1).above, ["Plan"]);
    backlog.tick_off(0);
    assert_eq!(backlog.text(), "# Plan\r\r- [x] a\r- [ ] b\r");
    assert!(parse("# Plan\r\rAdd a footer.\r").lacks_checkboxes());
}

fn needs_in(backlog: &Backlog) -> Vec<Needs> {
    backlog.open().map(|(_, item)| item.needs).collect()
}

#[test]
fn a_mark_holds_wherever_it_is_in_the_item_and_for_its_open_parts() {
    use Needs::*;
    for (text, expected) in [
        ("- [ ] a\n\n  More. (gated: keys)\n- [ ] b\n", [Everything, Nothing]),
        ("- [ ] a (gated on review)\n- [ ] b (prepared by c)\n", [Everything, Nothing]),
        ("- [ ] a (prepare: keys)\n  - [ ] b\n", [Finishing, Finishing]),
        ("- [ ] a\n  - [ ] b (gated: keys)\n", [Nothing, Everything]),
        ("- [x] a (gated: keys)\n  - [ ] b\n- [ ] c\n", [Nothing, Nothing]),
    ] {
        assert_eq!(needs_in(&parse(text)), expected, "{text}");
    }
}

#[test]
fn a_new_item_is_never_swallowed_and_keeps_its_mark() {
    for end in ["</details>", "```\ncode", "~~~", "<!-- note", "prose"] {
        let mut backlog = parse(&format!("- [x] old\n\n{end}"));
        backlog.add(&format!("{} (gated: keys)", "long ".repeat(100)));
        assert_eq!(needs_in(&backlog), [Needs::Everything], "{end}");
    }
}

#[test]
fn whatever_a_reader_would_call_open_is_open_and_can_be_ticked_off() {
    for line in [
        "- [~] Add it",
        "- [!] Add it",
        "- [-] Add it",
        "- [/] Add it",
        "- [?] Add it",
        "- [WIP] Add it",
        "- [in progress] Add it",
        "- [ ]\u{a0}Add it",
        "-\u{a0}[ ] Add it",
        "- [\u{a0}] Add it",
        "- [] Add it",
        "- [  ] Add it",
        "-[ ] Add it",
        "- [ ]Add it",
        "[ ] Add it",
        "• [ ] Add it",
        "– [ ] Add it",
        "- \\[ \\] Add it",
        "☐ Add it",
        "- ⬜ Add it",
        "### [ ] Add it",
        "> - [ ] Add it",
        "- Add it [ ]",
        "- Add it",
        "| [ ] | Add it |",
        "\nProse.\n\n      - [ ] Add it",
        "\n<details>\n- [ ] Add it",
        "- [ ]\n  Add it",
        "- [not started] Add it",
        "- [IN_PROGRESS] Add it",
        "- 🚧 Add it",
        "- `[ ]` Add it",
        "- Add [ ] it",
        "### Add [ ] it",
        "1.1 [ ] Add it",
        "a. [ ] Add it",
        "| [ ] Add it |",
        "| Add it | [ ] | [ ] |",
        "\n- Add it\n",
        "\n## To do\n\n- Add it\n\n## More\n",
        "\n| Task | Status |\n|---|---|\n| Add it | ❌ soon |\n",
        "\n| Done? | Task |\n|---|---|\n| | Add it |\n",
    ] {
        let mut backlog = parse(&format!("# Plan\n\n- [x] Old\n{line}\n- [ ] Last\n"));
        assert_eq!(open_in(&backlog), ["Add it", "Last"], "{line}");
        backlog.tick_off(1);
        backlog.tick_off(2);
        let again = parse(backlog.text());
        assert_eq!((open_in(&again).len(), again.items.len()), (0, 3), "{}", backlog.text());
    }
}

#[test]
fn what_is_done_or_is_no_task_is_not_open() {
    for text in [
        "- [X] a\n- [ x] b\n-[x] c\n- [✓] d\n- ✅ e\n- ~~f~~",
        "- [x] a\n  - a criterion\n    - and its detail",
        "- [x] a\n- Later:\n- A group\n  - [x] b\n- Note: use the old API",
        "- [x] a\n\n## Notes\n\n- [docs](a.md)\n- [1] A source\n- [a](b)\n- it returns []",
        "- [x] a\n\n```\n- [~] an example\n```\n\n<!--\n- [ ] dropped\n-->\n\n> [!NOTE]\n\n[~] = begun",
        "- [x] a\n---\n* * *",
        "- [ ] Not started\n- [~] In progress\n- [x] Done\n- `[!]` = urgent",
        "- [x] a returns\n  [] when empty\n- [-] ~~dropped~~\n- Owner: Ann\n\n[P] is parallel\n\n- [P] is a tag",
        "- [x] a\n\n## Non-goals\n\n- ❌ b\n\n| Tool | Fast |\n|---|---|\n| c | ❌ |\n\n## To do\n\n- None",
        "| Task | Status |\n|---|---|\n| a | ✅ |\n| b | Done (see c) |\n| d | n/a |",
    ] {
        assert_eq!(open_in(&parse(text)), [""; 0], "{text}");
    }
}

#[test]
fn a_well_formed_list_reads_as_it_always_did() {
    for text in [
        "- [ ] a\n  wrapped\nlazily\n- [x] b\n\n1. [ ] c\n   - a criterion\n   - [ ] d (gated: x)\n",
        "* [ ] a (prepare: x)\n\n  More.\n\n  * group\n    * [ ] b\n# Next\n+ [ ] `c` [link](x)\n",
        "\u{feff}- [ ] a\r\n\t- [ ] b\r\n",
    ] {
        assert_eq!(parse(text).items, Backlog::parse(text.to_owned(), Dialect::Strict).items, "{text}");
    }
}

#[test]
fn a_new_item_does_not_turn_the_notes_before_it_into_items() {
    let mut backlog = parse("- [x] a\n\n## Notes\n\n- be careful\n");
    backlog.add("b");
    assert_eq!(open_in(&backlog), ["b"]);
}

#[test]
fn an_item_comes_with_what_is_above_and_below_it() {
    let text = "Plan\n====\n## Old\n## Exporter\n### CSV\n- [x] a\n- Invoices\n  - [ ] Test it\n    - [ ] dates\n\n    \
                and sums\n  - [ ] next\n";
    let context = parse(text).context(1);
    assert_eq!(context.above, ["Plan", "Exporter", "CSV", "Invoices"]);
    assert_eq!(context.below, "- [ ] dates\n\nand sums");
}

#[test]
fn a_heading_that_is_an_item_has_its_section_below_it() {
    let backlog = parse(
        "# Plan\n### [ ] Deploy (gated: keys)\n- [ ] push\n### [ ] Story\n\nIt sorts.\n- fast\n## Next one\n",
    );
    assert_eq!(needs_in(&backlog), [Needs::Everything, Needs::Everything, Needs::Nothing]);
    let context = backlog.context(2);
    assert_eq!((context.above, context.below.as_str()), (vec!["Plan".to_owned()], "It sorts.\n- fast"));
}

#[test]
fn a_long_list_is_read_in_one_pass() {
    // If each bullet searched its list, this would not end.
    let text = "- a\n".repeat(100_000) + "- [ ] b\n";
    assert_eq!(open_in(&parse(&text).copy_of_what_is_open()), ["a", "b"]);
}

#[test]
fn a_plan_with_no_checkbox_is_told_from_an_empty_one() {
    for (text, is_prose) in [
        ("", false),
        ("# Plan\n\n", false),
        ("- a\n", true),
        ("# A\n## B\n", true),
        ("## A ✅\n## B\n", true),
    ] {
        assert_eq!(parse(text).lacks_checkboxes(), is_prose, "{text}");
    }
}

#[test]
fn the_strict_dialect_says_what_it_overlooks() {
    let overlooked = |text: &str| Backlog::parse(text.to_owned(), Dialect::Strict).overlooked;
    assert_eq!(overlooked("- [ ] a\n- [~] b\n"), ["b"]);
    assert_eq!(overlooked("# Plan\n\nDo it.\n").len(), 1);
}
