//! Small questions about tokens and names.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;

/// The identifier without any `r#`.
pub fn name_of(ident: &Ident) -> String {
    ident.unraw().to_string()
}

pub fn is_punct(token: Option<&TokenTree>, mark: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == mark)
}

/// Whether the two marks of an operator such as `::` start at `index`.
pub fn is_pair(tokens: &[TokenTree], index: usize, [first, second]: [char; 2]) -> bool {
    let is_joint = |punct: &proc_macro2::Punct| punct.spacing() == proc_macro2::Spacing::Joint;
    matches!(tokens.get(index), Some(TokenTree::Punct(punct)) if punct.as_char() == first && is_joint(punct))
        && is_punct(tokens.get(index + 1), second)
}

/// Every token at any depth, without the delimiters.
pub fn leaves(tokens: impl ToTokens) -> Vec<TokenTree> {
    let flatten = |token| match token {
        TokenTree::Group(group) => leaves(group.stream()),
        leaf => vec![leaf],
    };
    tokens.into_token_stream().into_iter().flat_map(flatten).collect()
}

pub fn mentions(tokens: impl ToTokens, name: &str) -> bool {
    leaves(tokens)
        .iter()
        .any(|token| matches!(token, TokenTree::Ident(ident) if name_of(ident) == name))
}

/// Marks a token as the macro's own, so that lints about its use pass it by.
pub fn from_macro(mut token: TokenTree) -> TokenTree {
    token.set_span(proc_macro2::Span::mixed_site().located_at(token.span()));
    token
}

/// The group with other contents.
pub fn refill(group: &Group, contents: TokenStream) -> TokenTree {
    let mut refilled = Group::new(group.delimiter(), contents);
    refilled.set_span(group.span());
    refilled.into()
}

/// The end of an error about an unknown name: the nearest valid one, or else all of them.
pub fn suggest(wrong: &str, valid: &[impl AsRef<str>]) -> String {
    let distance = |name: &&str| strsim::osa_distance(&wrong.to_lowercase(), &name.to_lowercase());
    let names = valid.iter().map(AsRef::as_ref);
    match names.clone().min_by_key(distance) {
        None => "there is nothing to name here".to_owned(),
        Some(nearest) if distance(&nearest) <= wrong.len().div_ceil(3) => {
            format!("did you mean `{nearest}`?")
        }
        Some(_) => format!("use one of {}", quoted(names)),
    }
}

pub fn quoted(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}
