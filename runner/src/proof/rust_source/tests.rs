use super::{MAX_BYTES, Source, without_tests};

fn words_left(text: &str) -> String {
    let blanked = without_tests(text).unwrap();
    assert_eq!(blanked.len(), text.len());
    assert_eq!(blanked.lines().count(), text.lines().count());
    blanked.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn every_kind_of_inline_test_is_blanked() {
    for test in [
        "#[cfg(test)]\nmod tests { fn helper() {} }",
        "#[cfg(all(unix, test))] use a::b;",
        "#[cfg(any(test, all(test, unix)))] mod tests;",
        "mod tests { #![cfg(test)] }",
        "#[test] fn a() {}",
        "#[tokio::test(flavor = \"x\")] async fn a() {}",
        "#[rstest] #[case(1)] fn a(#[case] n: u8) {}",
        "#[test_case(1)] fn a(n: u8) {}",
        "#[cfg_attr(unix, test)] fn a() {}",
        "proptest! { #[test] fn a(n in 0..1) {} }",
    ] {
        assert_eq!(words_left(&format!("fn f() {{}}\n{test}\nfn g() {{}}")), "fn f() {} fn g() {}", "{test}");
        assert_eq!(words_left(&format!("mod a {{ mod b {{ {test} }} }}")), "mod a { mod b { } }", "{test}");
    }
    assert_eq!(words_left("impl A { #[cfg(test)] fn check() {} }"), "impl A { }");
}

#[test]
fn code_that_only_mentions_tests_is_kept() {
    for code in [
        "#[cfg(not(test))] fn a() {}",
        "#[cfg(any(test, unix))] fn a() {}",
        "#[cfg(feature = \"test\")] fn a() {}",
        "#[cfg_attr(test, derive(Debug))] struct A { #[cfg(test)] a: u8 }",
        "const A: &str = \"#[test] fn a() {}\"; // #[test]",
    ] {
        assert_eq!(words_left(code), code);
    }
}

#[test]
fn offsets_hold_after_unusual_text() {
    for start in ["\u{feff}", "#!/usr/bin/env é'\r\n", "\u{feff}#!/bin/x\n", "// é😀\r\n", "#![allow(a)]\n"]
    {
        let text = format!("{start}const É: char = '😀';\r\n/// é\r\n#[test]\r\nfn é() {{}}\r\nfn b() {{}}");
        let blanks = format!("{}\r\n{}\r\n{}", " ".repeat(6), " ".repeat(7), " ".repeat(10));
        assert_eq!(
            without_tests(&text).unwrap(),
            format!("{start}const É: char = '😀';\r\n{blanks}\r\nfn b() {{}}")
        );
    }
}

#[test]
fn doc_comments_are_blanked_at_any_depth() {
    assert_eq!(words_left("//! é\n/** a */ fn f() {\n/// b\nlet a = 1; }"), "fn f() { let a = 1; }");
}

#[test]
fn only_code_blocks_make_a_doc_a_test() {
    let same = |doc: &str| {
        let [old, new] =
            ["1", "2"].map(|n| Source::parse(&format!("{}\nfn f() {{}}", doc.replace('N', n))).unwrap());
        old.has_same_tests(&new)
    };
    assert!(same("/// N\n/// ```\n/// a\n/// ```\n/// N"));
    assert!(same("/// - a\n///     N"));
    assert!(!same("/// ```\n/// N\n/// ```"));
    assert!(!same("/// ````\n/// ```\n/// N\n/// ````"));
    assert!(!same("//! ~~~\n//! N\n//! ~~~"));
    assert!(!same("/// a\n///\n///     N"));
    assert!(!same("/**\n * ```\n * N\n * ```\n */"));
}

#[test]
fn nesting_is_parsed_or_refused_without_overflowing_the_stack() {
    for (opening, middle, closing) in [
        ("(", "1", ")"),
        ("{", "1", "}"),
        ("-", "1", ""),
        ("&", "1", ""),
        ("|a, b| ", "1", ""),
        ("||", "1", ""),
        ("return ", "1", ""),
        ("a = ", "1", ""),
        ("1 + ", "1", ""),
        ("", "a", "?"),
        ("if a {} else ", "{}", ""),
        ("for S {} in ", "a", " {}"),
    ] {
        check_nesting(|n| format!("fn f() {{ {}{middle}{} }}", opening.repeat(n), closing.repeat(n)));
    }
    for (opening, closing) in [("A<B, ", ">"), ("&", ""), ("<", ">::A"), ("A<fn() -> B, ", ">")] {
        check_nesting(|n| format!("type T = {}A{};", opening.repeat(n), closing.repeat(n)));
    }
    check_nesting(|n| "mod a {".repeat(n) + &"}".repeat(n));
    // These fail to parse, but only after the deepest recursion that the limit allows.
    for prefix in ["<", "&", "if ", "match ", "return ", "..", "break "] {
        assert!(Source::parse(&format!("fn f() {{ {}@ }}", format!("{prefix} ").repeat(4080))).is_none());
    }
}

fn check_nesting(text: impl Fn(usize) -> String) {
    assert!(Source::parse(&text(100)).is_some(), "{}", text(1));
    assert!(Source::parse(&text(5000)).is_none(), "{}", text(1));
}

#[test]
fn a_huge_number_is_not_given_to_the_parser() {
    let digits = "1".repeat(1 << 20);
    assert!(Source::parse(&format!("const A: u8 = {digits};")).is_none());
    assert!(Source::parse(&format!("const A: &str = \"{digits}\";")).is_some());
}

#[test]
fn long_flat_files_are_parsed_and_huge_or_broken_ones_are_not() {
    let table = format!("const A: &[i8] = &[{}];", "-1, ".repeat(5000));
    assert!(Source::parse(&("//! a\n".repeat(5000) + &table + &"fn f() {}".repeat(2000))).is_some());
    assert_eq!(without_tests(&" ".repeat(MAX_BYTES + 1)), None);
    assert_eq!(without_tests("fn f( {"), None);
    assert_eq!(without_tests("let a = 1;"), None);
}
