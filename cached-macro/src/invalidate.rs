//! `#[invalidate]`.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::Result;
use syn::spanned::Spanned;

use crate::database::generate_handle_state;
use crate::function::Function;
use crate::name::{Name, Scope};
use crate::option::{Options, Setting};
use crate::render;
use crate::tokens::{leaves, mentions, name_of};

const OPTIONS: [&str; 7] = ["key", "tag", "again_after", "committed", "rejected", "cache", "crate"];

pub fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function = Function::parse(item, "invalidate")?;
    let options = Options::parse(options, &OPTIONS, &["key", "tag"])?;
    let (runtime, variables) = (options.runtime()?, function.bindings());
    let names = |option| {
        options
            .all(option)
            .map(|setting| Name::parse(setting, &function))
            .collect::<Result<Vec<_>>>()
    };
    let (keys, tags) = (names("key")?, names("tag")?);
    if keys.is_empty() && tags.is_empty() {
        bail!(Span::call_site(), "nothing to invalidate: add `key = \"…\"` or `tag = \"…\"`");
    }

    let scope = Scope { runtime: &runtime, variables: &variables, batch: None };
    let (mut before, mut after) = (TokenStream::new(), TokenStream::new());
    let with_methods =
        keys.iter().map(|key| (key, "key")).chain(tags.iter().map(|tag| (tag, "tag")));
    for (number, (name, method)) in with_methods.enumerate() {
        let is_tag = method == "tag";
        let method = Ident::new(method, name.span);
        let add = |key| code_at!(name.span => writer.guard.#method(#key););
        if name.uses_result {
            let deferred = name.deferred(scope, number, add);
            let template = name.registration(&runtime);
            before.extend(
                code!(writer.unless_it_returns(&#runtime::private::Use::#template, #is_tag);),
            );
            before.extend(deferred.before);
            after.extend(deferred.after);
        } else {
            before.extend(name.each(scope, add));
        }
    }
    if let Some(delay) = options.read("again_after", Setting::duration)? {
        before.extend(code!(writer.guard.again_after(#delay);));
    }
    let is_committed = options.read("committed", Setting::flag)?.is_some();
    if !is_committed
        && let Some(state) =
            generate_handle_state(&runtime, &mut function, keys.iter().chain(&tags))
    {
        let label = function.label();
        before.extend(code!({
            static WARNING: ::std::sync::Once = ::std::sync::Once::new();
            writer.note_handle_state(#state, #label, &WARNING);
        }));
    }
    before.extend(generate_laziness_check(&runtime, &function, is_committed)?);
    let rejected = options.read("rejected", Setting::expression)?;
    if !after.is_empty() {
        after = code!(if let ::core::option::Option::Some(value) = returns.value(whole) { #after });
    }
    after.extend(rejected.as_ref().map(|is_rejected| {
        code_at! {is_rejected.span() =>
            #runtime::private::needs_error(returns);
            if let ::core::option::Option::Some(error) = returns.error(whole) {
                writer.reject_if(returns.error_probe().apply(error, #is_rejected));
            }
        }
    }));
    if !after.is_empty() {
        let output = function.written_output();
        after = code! {
            if let ::core::result::Result::Ok(whole) = &outcome {
                use #runtime::private::probes::*;
                let returns = (&&&&#runtime::private::Probe::<#output>::new()).cached_returns();
                #after
            }
        };
    }

    let registered =
        |names: &[Name]| names.iter().map(|name| name.registration(&runtime)).collect::<Vec<_>>();
    let site =
        render::site(&runtime, &function.label(), "Writer", &registered(&keys), &registered(&tags));
    let (cache, bindings) = (options.cache(&runtime)?, function.inner_bindings());
    let uses_arguments_late = keys.iter().chain(&tags).any(Name::uses_arguments_late)
        || rejected
            .is_some_and(|closure| variables.iter().any(|name| mentions(&closure, &name_of(name))));
    let body = function.future(&runtime, uses_arguments_late);
    let statements = function.awaiting(
        &runtime,
        code! {
            #site
            #bindings
            let mut writer = #runtime::private::Writer::new(#cache);
            #before
            let outcome = writer.run(#body).await;
            #after
            let delivery = writer.finish(&outcome, #is_committed);
            delivery.await;
            #runtime::private::resume_panic(outcome)
        },
    );
    Ok(function.rebuild(statements))
}

/// Refuses a writer that returns a future or a stream, whose write would follow the invalidation.
///
/// With `committed`, the body has done the write, and may return other work. A function that is
/// not async and returns nothing but a future is an async one in disguise, and is always refused.
fn generate_laziness_check(
    runtime: &TokenStream,
    function: &Function,
    is_committed: bool,
) -> Result<Option<TokenStream>> {
    let (output, span) = (&function.output, function.output.span());
    if is_committed && !function.is_blocking {
        return Ok(None);
    }
    if function.written_output().to_token_stream().to_string()
        != output.to_token_stream().to_string()
    {
        // The type cannot be named, but its bounds can be read.
        let is_lazy = |token: &TokenTree| {
            ["Future", "Stream"].iter().any(|name| token.to_string().ends_with(name))
        };
        if !is_committed && leaves(output).iter().any(is_lazy) {
            bail!(
                span,
                "`#[invalidate]` cannot see when a returned future or stream runs: await it in the body"
            );
        }
        return Ok(None);
    }
    let mut probe = code!(#runtime::private::Probe::<#output>::new());
    if !is_committed {
        probe = code!((&&&&#probe).cached_returns().value_probe());
    }
    Ok(Some(code_at!(span => {
        use #runtime::private::probes::*;
        #runtime::private::needs_completed_work((&&&#probe).cached_laziness());
    })))
}
