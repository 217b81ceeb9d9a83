//! The attributes and derives of `cached-runtime`, and `watch!` of `cached-sqlx`. Those crates
//! re-export and document them.
//!
//! Each macro parses, checks, and then generates calls into `cached_runtime::private`. No caching
//! logic lives here.

#![allow(missing_docs, reason = "documented where they are re-exported")]

/// `code!` whose errors point at a span.
macro_rules! code_at {
    ($span:expr => $($tokens:tt)*) => {
        ::quote::quote_spanned!(::proc_macro2::Span::mixed_site().located_at($span) => $($tokens)*)
    };
}

/// `quote!` whose local names cannot meet the user's.
macro_rules! code {
    ($($tokens:tt)*) => {
        ::quote::quote_spanned!(::proc_macro2::Span::mixed_site() => $($tokens)*)
    };
}

/// Returns a compile error at a span.
macro_rules! bail {
    ($span:expr, $($message:tt)*) => {
        return Err(::syn::Error::new($span, format!($($message)*)))
    };
}

mod cache;
mod database;
mod expression;
mod function;
mod invalidate;
mod key;
mod key_part;
mod logging;
mod name;
mod option;
mod render;
mod template;
mod tokens;
mod uses;
mod watch;

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;

#[proc_macro_attribute]
pub fn cache(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(options, item, cache::expand)
}

#[proc_macro_attribute]
pub fn invalidate(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute(options, item, invalidate::expand)
}

#[proc_macro]
pub fn key(input: TokenStream) -> TokenStream {
    key::expand_call(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

#[proc_macro]
pub fn watch(input: TokenStream) -> TokenStream {
    watch::expand(input.into()).unwrap_or_else(syn::Error::into_compile_error).into()
}

#[proc_macro_derive(Key, attributes(key))]
pub fn derive_key(input: TokenStream) -> TokenStream {
    syn::parse(input).and_then(key::derive).unwrap_or_else(syn::Error::into_compile_error).into()
}

#[proc_macro_derive(KeyPart, attributes(key_part))]
pub fn derive_key_part(input: TokenStream) -> TokenStream {
    syn::parse(input)
        .and_then(key_part::derive)
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// On an error the item stays as it was, so that its callers still compile.
fn attribute(
    options: TokenStream,
    item: TokenStream,
    expand: fn(Tokens, Tokens) -> syn::Result<Tokens>,
) -> TokenStream {
    let item = Tokens::from(item);
    let beside_item =
        |error: syn::Error| error.into_compile_error().into_iter().chain(item.clone()).collect();
    expand(options.into(), item.clone()).unwrap_or_else(beside_item).into()
}
