//! `#[cache]`: `model` parses and checks, `generate` puts the runtime's steps in order.

mod background;
mod coverage;
mod generate;
mod model;
mod policy;

use proc_macro2::TokenStream;

pub fn expand(options: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let model = model::Model::parse(options, item)?;
    model.check_coverage()?;
    model.generate()
}
