//! What the attributes of an item say about tests and docs.

use std::ops::Range;

use syn::{Attribute, Expr, ExprLit, Lit, Meta, Token, punctuated::Punctuated};

use super::Doc;

/// The last parts of the paths of attributes that make a function a test, besides those ending `_test`.
const TEST_ATTRIBUTES: &[&str] =
    &["test", "rstest", "test_case", "test_matrix", "quickcheck", "proptest", "parameterized", "gtest"];

pub(super) fn range(attribute: &Attribute) -> Range<usize> {
    attribute.pound_token.span.byte_range().start..attribute.bracket_token.span.join().byte_range().end
}

pub(super) fn name(meta: &Meta) -> String {
    meta.path().segments.last().map(|segment| segment.ident.to_string()).unwrap_or_default()
}

/// Whether `meta` makes a function a test, perhaps only under some `cfg_attr`.
pub(super) fn marks_test(meta: &Meta) -> bool {
    let name = name(meta);
    if name == "cfg_attr" {
        // `cfg_attr(test, ..)` often puts a tracing or mocking attribute on code, so only `test` counts.
        return arguments(meta).iter().skip(1).any(|meta| self::name(meta) == "test");
    }
    TEST_ATTRIBUTES.contains(&name.as_str()) || name.ends_with("_test")
}

/// Whether one of `attributes` is a `cfg` that can hold only when `test` has the value `test`.
pub(super) fn cfg_requires(attributes: &[Attribute], test: bool) -> bool {
    let cfgs = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    cfgs.flat_map(|cfg| arguments(&cfg.meta)).any(|condition| requires(&condition, test))
}

fn requires(condition: &Meta, test: bool) -> bool {
    let parts = arguments(condition);
    match name(condition).as_str() {
        "test" => test && matches!(condition, Meta::Path(_)),
        "all" => parts.iter().any(|part| requires(part, test)),
        "any" => !parts.is_empty() && parts.iter().all(|part| requires(part, test)),
        "not" => !test && parts.iter().any(|part| part.path().is_ident("test")),
        _ => false,
    }
}

fn arguments(meta: &Meta) -> Vec<Meta> {
    let parser = Punctuated::<Meta, Token![,]>::parse_terminated;
    let parsed = meta.require_list().and_then(|list| list.parse_args_with(parser));
    parsed.map(Vec::from_iter).unwrap_or_default()
}

/// The value of `#[name = "value"]`.
pub(super) fn string(attribute: &Attribute, name: &str) -> Option<String> {
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(value), .. }) if attribute.path().is_ident(name) => {
            Some(value.value())
        }
        _ => None,
    }
}

/// The docs among `attributes`, which begin at `position`.
pub(super) fn doc(attributes: &[Attribute], position: usize) -> Doc {
    let mut doc = Doc { position, ..Doc::default() };
    for attribute in attributes {
        if let Some(text) = string(attribute, "doc") {
            doc.ranges.push(range(attribute));
            doc.text.push_str(&text);
            doc.text.push('\n');
        } else if let Some(file) = included_doc(&attribute.meta) {
            doc.ranges.push(range(attribute));
            doc.examples.push_str(&file);
            doc.included.push(file);
        }
    }
    doc.examples.push_str(&code_blocks(&doc.text));
    doc
}

/// The file of `doc = include_str!(..)`, which may be under a `cfg_attr`. Of a `concat!` it is the last part.
fn included_doc(meta: &Meta) -> Option<String> {
    let inner = if name(meta) == "cfg_attr" { arguments(meta) } else { Vec::new() };
    let meta = if let [_, only] = &inner[..] { only } else { meta };
    let last_argument = |value: &Expr, name: &str| {
        let Expr::Macro(call) = value else { return None };
        let arguments = call.mac.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated).ok()?;
        arguments.into_iter().next_back().filter(|_| call.mac.path.is_ident(name))
    };
    let value = &meta.require_name_value().ok().filter(|pair| pair.path.is_ident("doc"))?.value;
    let argument = last_argument(value, "include_str")?;
    match last_argument(&argument, "concat").unwrap_or(argument) {
        Expr::Lit(ExprLit { lit: Lit::Str(file), .. }) => Some(file.value()),
        _ => None,
    }
}

/// The lines of the fenced and indented code blocks of some Markdown.
fn code_blocks(markdown: &str) -> String {
    let mut code = String::new();
    let mut fence: Option<&str> = None;
    let mut follows_prose = false;
    for line in markdown.lines() {
        // A fence may follow the star of a block comment, or the mark of a quote or a list.
        let content = line.trim_start_matches([' ', '\t', '*', '>', '-']).trim_end();
        let after_fence = content.trim_start_matches(['`', '~']);
        let marks = &content[..content.len() - after_fence.len()];
        let is_indented = line.starts_with("    ") || line.trim_start_matches(' ').starts_with('\t');
        let is_code = fence.is_some() || marks.len() >= 3 || (is_indented && !follows_prose);
        match fence {
            None if marks.len() >= 3 => fence = Some(marks),
            Some(opening) if marks.starts_with(opening) && after_fence.is_empty() => fence = None,
            _ => {}
        }
        if is_code && !line.trim().is_empty() {
            code.push_str(line);
            code.push('\n');
        }
        follows_prose = !is_code && !content.is_empty() && !content.starts_with('#');
    }
    code
}
