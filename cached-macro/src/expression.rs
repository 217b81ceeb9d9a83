//! Expressions that make a `Key`, in which `return` and `items[]` are not yet Rust.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::{Expr, LitStr, Result};

use crate::render::{Loops, Written};
use crate::tokens::{from_macro, is_pair, is_punct, leaves, mentions, name_of, refill};

/// The template that the value is, or that a `key!` makes from nothing but these arguments.
pub fn template_in(value: &TokenStream, arguments: &[String]) -> Result<Option<LitStr>> {
    let Ok(call) = syn::parse2::<syn::Macro>(value.clone()) else {
        return Ok(syn::parse2(value.clone()).ok());
    };
    let is_named = |name| call.path.segments.last().is_some_and(|last| last.ident == name);
    if is_named("format") {
        bail!(
            value.span(),
            "a key or tag is a template, which is escaped and checked: write \"v1:name:<id>\" without `format!`"
        );
    }
    let is_ours = |literal: &LitStr| {
        let is_known = |written: Written| {
            written
                .template
                .placeholders()
                .all(|part| part.is_result() || arguments.contains(&part.root))
        };
        is_named("key") && Written::parse(literal).is_ok_and(is_known)
    };
    Ok(call.parse_body().ok().filter(is_ours))
}

/// Turns `return` and `items[]` into places.
pub fn substitute(tokens: TokenStream, loops: &mut Loops) -> TokenStream {
    let mut done: Vec<TokenTree> = Vec::new();
    // Where the path that `done` ends in starts.
    let mut start = None;
    for token in tokens {
        let follows_dot =
            is_punct(done.last(), '.') && !is_pair(&done, done.len().saturating_sub(2), ['.', '.']);
        match (&token, start) {
            (TokenTree::Group(group), Some(from)) if is_each(group) && !follows_dot => {
                let collection = done.drain(from..).collect();
                let element = loops.element(collection, group.span());
                done.extend(code_at!(group.span() => (*#element)));
                continue;
            }
            (TokenTree::Ident(_) | TokenTree::Literal(_), Some(_)) if follows_dot => {}
            (TokenTree::Ident(_), _) => start = Some(done.len()),
            (TokenTree::Punct(punct), _) if punct.as_char() == '.' => {}
            _ => start = None,
        }
        match token {
            TokenTree::Ident(ident) if ident == "return" => {
                done.extend(code_at!(ident.span() => (*value)))
            }
            TokenTree::Group(group) => done.push(refill(&group, substitute(group.stream(), loops))),
            other => done.push(other),
        }
    }
    done.into_iter().collect()
}

fn is_each(group: &proc_macro2::Group) -> bool {
    group.delimiter() == Delimiter::Bracket && group.stream().is_empty()
}

/// If `index` is the `[]` of `a.b[]`, the index of `a`.
pub fn collection_start(tokens: &[TokenTree], index: usize) -> Option<usize> {
    let mut start = index
        .checked_sub(1)
        .filter(|_| matches!(&tokens[index], TokenTree::Group(group) if is_each(group)))?;
    while start >= 2 && is_punct(tokens.get(start - 1), '.') {
        start -= 2;
    }
    (!matches!(tokens[start], TokenTree::Punct(_))).then_some(start)
}

/// The type in `ProductKey { … }`, `ProductKey(…)` or `AllProducts`, going by naming conventions.
pub fn declared_type(value: &TokenStream) -> Option<TokenStream> {
    let path = match syn::parse2(substitute(value.clone(), &mut Loops::default())).ok()? {
        Expr::Struct(literal) => literal.path,
        Expr::Path(unit) => unit.path,
        Expr::Call(call) => syn::parse2(call.func.into_token_stream()).ok()?,
        _ => return None,
    };
    let name = name_of(&path.segments.last()?.ident);
    let is_type = name.starts_with(char::is_uppercase) && name.contains(char::is_lowercase);
    (is_type && !mentions(&path, "Self"))
        .then(|| leaves(path).into_iter().map(from_macro).collect())
}
