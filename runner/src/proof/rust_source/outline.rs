//! Parses a file into its list of items.

use std::{collections::BTreeMap, ops::Range};

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};
use syn::{
    ImplItem, Token, TraitItem, Type, Visibility,
    ext::IdentExt,
    parse::{ParseStream, Parser},
};
use terrarium_receipt::Digest;

use super::{Attribute, Doc, Item, Kind, Source, attributes, tokens::Tokens};

/// Parses `text`. It needs a large stack.
pub(super) fn read(text: &str) -> Option<Source> {
    let start = preamble_length(text);
    let blanked = " ".repeat(start) + text.get(start..)?;
    let stream: TokenStream = blanked.parse().ok()?;
    let tokens = Tokens::new(stream.clone(), text)?;
    let mut reader = Reader { tokens: &tokens, items: Vec::new(), seen: BTreeMap::new() };
    let key = Digest::of([]);
    reader.items.push(Item {
        kind: Kind::File,
        name: String::new(),
        parent: None,
        range: 0..text.len(),
        body: Some(start..text.len()),
        attributes: Vec::new(),
        is_test: false,
        in_test: false,
        is_absent_in_tests: false,
        key,
        bare_start: start,
        path: None,
        outer_doc: Doc::default(),
        inner_doc: Doc::default(),
    });
    reader.read_body(stream, 0, key, Members::Items).ok()?;
    let items = reader.items;
    Some(Source { text: text.to_owned(), items, tokens })
}

/// The length of the byte order mark and the `#!` line, which are not tokens.
fn preamble_length(text: &str) -> usize {
    let rest = text.strip_prefix('\u{feff}').unwrap_or(text);
    let is_shebang = rest.strip_prefix("#!").is_some_and(|line| !line.trim_start().starts_with('['));
    if is_shebang { text.find('\n').map_or(text.len(), |end| end + 1) } else { text.len() - rest.len() }
}

/// What a pair of braces holds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Members {
    Items,
    ImplItems,
    TraitItems,
    Fields,
    Variants,
    /// Statements, which are not listed.
    Statements,
}

/// What the syntax of an item says, apart from its attributes.
struct Shape {
    kind: Kind,
    name: String,
    /// Tells it from its siblings. If it is empty, the item's tokens do.
    label: String,
    members: Option<Members>,
}

impl Shape {
    fn named(keyword: &str, name: &Ident, kind: Kind, members: Option<Members>) -> Self {
        let name = name.unraw().to_string();
        Self { kind, label: format!("{keyword} {name}"), name, members }
    }

    fn other(keyword: &str, name: &Ident) -> Self {
        Self::named(keyword, name, Kind::Other, None)
    }

    fn function(signature: &syn::Signature) -> Self {
        Self::named("fn", &signature.ident, Kind::Function, Some(Members::Statements))
    }

    fn unnamed(kind: Kind) -> Self {
        Self { kind, name: String::new(), label: String::new(), members: None }
    }
}

struct Reader<'a> {
    tokens: &'a Tokens,
    items: Vec<Item>,
    /// How many items have had each path.
    seen: BTreeMap<Digest, usize>,
}

impl Reader<'_> {
    /// Reads the inner attributes and the members of the item at `index`, whose path is `path`.
    fn read_body(
        &mut self,
        stream: TokenStream,
        index: usize,
        path: Digest,
        members: Members,
    ) -> syn::Result<()> {
        let parser = |input: ParseStream| {
            let inner = input.call(syn::Attribute::parse_inner)?;
            let item = &mut self.items[index];
            item.is_test |= attributes::cfg_requires(&inner, true);
            if let Some(body) = &mut item.body {
                item.inner_doc = attributes::doc(&inner, body.start);
                body.start = inner.last().map_or(body.start, |last| attributes::range(last).end);
            }
            if members == Members::Statements {
                input.parse::<TokenStream>()?;
            }
            while !input.is_empty() {
                self.read_item(input, index, path, members)?;
            }
            Ok(())
        };
        parser.parse2(stream)
    }

    fn read_item(
        &mut self,
        input: ParseStream,
        parent: usize,
        above: Digest,
        among: Members,
    ) -> syn::Result<()> {
        let start = input.span().byte_range().start;
        let head = input.fork();
        let outer = head.call(syn::Attribute::parse_outer)?;
        head.parse::<Visibility>()?;
        let bare_start = head.span().byte_range().start;
        let mut cursor = input.cursor();
        let mut shape = parse_shape(input, among)?;
        let mut last = None;
        while cursor < input.cursor() {
            let Some((token, next)) = cursor.token_tree() else { break };
            last = Some(token);
            cursor = next;
        }
        let last = last.ok_or_else(|| input.error("expected an item"))?;
        let end = last.span().byte_range().end;
        let braces = match last {
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group),
            _ => None,
        };

        if shape.kind == Kind::Function && outer.iter().any(|outer| attributes::marks_test(&outer.meta)) {
            shape.kind = Kind::TestFunction;
        }
        let bare = self.tokens.within(&(bare_start..end));
        // A field for tests is set by code, which would not compile without it.
        let is_field = matches!(among, Members::Fields | Members::Variants);
        let is_test = shape.kind == Kind::TestFunction
            || (shape.kind == Kind::MacroCall
                && (bare.contains("# [ test ] ") || bare.contains(": : test ] ")))
            || (!is_field && attributes::cfg_requires(&outer, true));
        let is_absent_in_tests = attributes::cfg_requires(&outer, false);
        let label = if shape.label.is_empty() { bare } else { &shape.label };
        // A type may have many `impl` blocks, and one for tests must not be taken for another.
        let is_test_impl = is_test && shape.members == Some(Members::ImplItems);
        let path = Digest::of(format!("{above} {is_absent_in_tests} {is_test_impl} {label}"));
        let occurrence = self.seen.entry(path).or_default();
        *occurrence += 1;

        let plain = outer.iter().filter(|outer| !outer.path().is_ident("doc"));
        let plain = plain
            .map(|outer| Attribute { name: attributes::name(&outer.meta), range: attributes::range(outer) });
        self.items.push(Item {
            kind: shape.kind,
            name: shape.name,
            parent: Some(parent),
            range: start..end,
            body: braces.as_ref().map(inside),
            attributes: plain.collect(),
            is_test,
            in_test: !self.items[parent].is_code(),
            is_absent_in_tests,
            key: Digest::of(format!("{path} {occurrence}")),
            bare_start,
            path: outer.iter().find_map(|outer| attributes::string(outer, "path")),
            outer_doc: attributes::doc(&outer, start),
            inner_doc: Doc::default(),
        });
        if let (Some(members), Some(braces)) = (shape.members, braces) {
            self.read_body(braces.stream(), self.items.len() - 1, path, members)?;
        }
        Ok(())
    }
}

fn inside(braces: &Group) -> Range<usize> {
    braces.span_open().byte_range().end..braces.span_close().byte_range().start
}

/// Consumes one member of a body.
fn parse_shape(input: ParseStream, among: Members) -> syn::Result<Shape> {
    Ok(match among {
        Members::Items | Members::Statements => {
            if parse_module_head(&input.fork()).is_ok() {
                return parse_module(input);
            }
            item_shape(&input.parse()?)
        }
        Members::ImplItems => match input.parse()? {
            ImplItem::Fn(item) => Shape::function(&item.sig),
            ImplItem::Const(item) => Shape::other("const", &item.ident),
            ImplItem::Type(item) => Shape::other("type", &item.ident),
            _ => Shape::unnamed(Kind::Other),
        },
        Members::TraitItems => match input.parse()? {
            TraitItem::Fn(item) => Shape::function(&item.sig),
            TraitItem::Const(item) => Shape::other("const", &item.ident),
            TraitItem::Type(item) => Shape::other("type", &item.ident),
            _ => Shape::unnamed(Kind::Other),
        },
        Members::Fields => {
            let field = input.call(syn::Field::parse_named)?;
            input.parse::<Option<Token![,]>>()?;
            field.ident.map_or(Shape::unnamed(Kind::Other), |name| Shape::other("field", &name))
        }
        Members::Variants => {
            let variant: syn::Variant = input.parse()?;
            input.parse::<Option<Token![,]>>()?;
            Shape::other("variant", &variant.ident)
        }
    })
}

fn parse_module_head(input: ParseStream) -> syn::Result<Ident> {
    input.call(syn::Attribute::parse_outer)?;
    input.parse::<Visibility>()?;
    input.parse::<Token![mod]>()?;
    input.call(Ident::parse_any)
}

/// Consumes a module without parsing its body, which would otherwise be parsed once for each level.
fn parse_module(input: ParseStream) -> syn::Result<Shape> {
    let name = parse_module_head(input)?;
    if input.peek(syn::token::Brace) {
        input.parse::<TokenTree>()?;
        return Ok(Shape::named("mod", &name, Kind::InlineModule, Some(Members::Items)));
    }
    input.parse::<Token![;]>()?;
    Ok(Shape::named("mod", &name, Kind::Declaration, None))
}

fn item_shape(item: &syn::Item) -> Shape {
    match item {
        syn::Item::Fn(item) => Shape::function(&item.sig),
        syn::Item::Const(item) if item.ident != "_" => Shape::other("const", &item.ident),
        syn::Item::Static(item) => Shape::other("const", &item.ident),
        syn::Item::Type(item) => Shape::other("type", &item.ident),
        syn::Item::Union(item) => Shape::other("type", &item.ident),
        syn::Item::Struct(item) => Shape::named("type", &item.ident, Kind::Other, Some(Members::Fields)),
        syn::Item::Enum(item) => Shape::named("type", &item.ident, Kind::Other, Some(Members::Variants)),
        syn::Item::Trait(item) => Shape::named("type", &item.ident, Kind::Other, Some(Members::TraitItems)),
        syn::Item::Macro(item) => match &item.ident {
            Some(name) => Shape::other("macro", name),
            None => Shape::unnamed(Kind::MacroCall),
        },
        syn::Item::Impl(item) => {
            let implemented = item.trait_.as_ref().map(|(_, path, _)| last_name(path)).unwrap_or_default();
            let own = if let Type::Path(own) = &*item.self_ty { last_name(&own.path) } else { String::new() };
            let label = format!("impl {implemented} for {own}");
            Shape { label, members: Some(Members::ImplItems), ..Shape::unnamed(Kind::Other) }
        }
        _ => Shape::unnamed(Kind::Other),
    }
}

fn last_name(path: &syn::Path) -> String {
    path.segments.last().map(|segment| segment.ident.to_string()).unwrap_or_default()
}
