//! The body of a cached function: begin, look up, load, assemble.

use proc_macro2::{Span, TokenStream};
use syn::spanned::Spanned;
use syn::{Result, Type};

use super::background::borrows;
use super::model::Model;
use crate::database;
use crate::function::{bare, type_arguments};
use crate::name::Name;
use crate::option::Setting;
use crate::render;
use crate::tokens::{mentions, name_of};

impl Model {
    pub fn generate(mut self) -> Result<TokenStream> {
        if let Some(ids) = &self.batch {
            self.function.set_mutable(ids, false);
        }
        let rest = if self.background_option().is_some() {
            self.load_anywhere()?
        } else {
            self.load_in_place()?
        };
        let rest = self.function.awaiting(&self.runtime, rest);
        let handle_state = self.generate_handle_state()?;
        let (runtime, bindings) = (&self.runtime, self.function.inner_bindings());
        let tags: Vec<_> = self.tags.iter().map(|tag| tag.registration(runtime)).collect();
        let role = if self.batch.is_some() { "Batch" } else { "Reader" };
        let site = render::site(
            runtime,
            &self.function.label(),
            role,
            &[self.key.registration(runtime)],
            &tags,
        );
        let begin = if self.batch.is_some() { self.begin_batch()? } else { self.begin_single()? };
        let (returns, checks, policy, errors) =
            (self.returns(), self.checks(), self.policy()?, self.errors());
        let executors =
            database::ignore_executors(&self.function, self.tags.iter().chain([&self.key]));
        let statements = code! {
            use #runtime::private::probes::*;
            #site
            #bindings
            #returns
            #checks
            let handle_state = #handle_state;
            #begin
            #policy
            #executors
            #errors.register(&mut call);
            #rest
        };
        Ok(self.function.rebuild(statements))
    }

    fn generate_handle_state(&mut self) -> Result<TokenStream> {
        let (runtime, names) = (&self.runtime, self.tags.iter().chain([&self.key]));
        let is_committed = self.options.read("committed", Setting::flag)?.is_some();
        let state = (!is_committed && self.options.get("external").is_none())
            .then(|| database::generate_handle_state(runtime, &mut self.function, names));
        Ok(state.flatten().unwrap_or_else(|| code!(#runtime::private::database::HandleState::Idle)))
    }

    /// Every step that needs a bound of the return type is at this span, so that the compiler
    /// reports a missing one once.
    fn output_span(&self) -> Span {
        self.function.output.span()
    }

    pub(super) fn returns(&self) -> TokenStream {
        let (runtime, output) = (&self.runtime, &self.function.output);
        let returns = code!((&&&&#runtime::private::Probe::<#output>::new()).cached_returns());
        if self.has_no_codec() {
            code!(let returns = #runtime::private::unencoded(#returns);)
        } else if self.batch.is_some() {
            code!(let returns = #returns;)
        } else {
            code!(let returns = #returns; let returns = (&&returns.value_probe()).cached_coding(returns);)
        }
    }

    /// What only the compiler can tell about the return type.
    fn checks(&self) -> TokenStream {
        let runtime = &self.runtime;
        let error = self
            .any_of(&["stale_if_error", "error_ttl"])
            .map(|setting| code_at!(setting.span => #runtime::private::needs_error(returns);));
        let none = match self.batch {
            Some(_) => {
                Some(code_at!(self.output_span() => #runtime::private::needs_no_none(returns);))
            }
            None => self
                .active("bloom")
                .map(|setting| code_at!(setting.span => #runtime::private::needs_none(returns);)),
        };
        error.into_iter().chain(none).chain(self.partial_key_check()).collect()
    }

    fn origin(&self, template: &TokenStream) -> Result<TokenStream> {
        let (runtime, label, signature) = (&self.runtime, self.function.label(), self.signature()?);
        let enabled = self
            .options
            .read("when", |when| when.typed(code!(bool)))?
            .unwrap_or_else(|| code!(true));
        let is_shared = self.options.read("shared", Setting::flag)?.is_some();
        let is_external = self.options.read("external", Setting::flag)?.is_some();
        Ok(code!(#runtime::private::Origin {
            function: ::core::concat!(#label, " (", ::core::file!(), ":", ::core::line!(), ")"),
            template: #template,
            signature: #signature,
            instance: ::core::any::type_name_of_val(&|| ()),
            enabled: #enabled,
            handle_state,
            is_external: #is_external,
            is_shared: #is_shared,
        }))
    }

    /// Gives the last key of `call` its id and the tags that come from arguments.
    fn prepare_key(&self, call: &TokenStream) -> Result<TokenStream> {
        let (runtime, id) = (&self.runtime, self.key.id(self.scope()));
        let filter = self.active("bloom").map(Setting::expression).transpose()?;
        let guard = filter.map(|filter| code_at!(filter.span() => #runtime::private::guard_with(#call, &#filter, &#id);));
        let tags = self.tags.iter().filter(|tag| !tag.uses_result);
        Ok(guard
            .into_iter()
            .chain(
                tags.map(|tag| {
                    tag.each(self.scope(), |key| code_at!(tag.span => call.tag(&#key);))
                }),
            )
            .collect())
    }

    fn begin_single(&self) -> Result<TokenStream> {
        let (runtime, key) = (&self.runtime, self.key.key(self.scope()));
        let (cache, origin) =
            (self.options.cache(runtime)?, self.origin(&code!(#runtime::Key::template(&key)))?);
        let key = code_at!(self.key.span => #runtime::private::entry_key(#key));
        let begin = code_at!(self.output_span() => #runtime::private::begin(returns, #cache, #origin, &key));
        let prepare = self.prepare_key(&code!(&mut call))?;
        Ok(code! {
            let mut call = {
                let key = #key;
                let mut call = match #begin {
                    ::core::ops::ControlFlow::Break(hit) => return hit,
                    ::core::ops::ControlFlow::Continue(call) => call,
                };
                #prepare
                call
            };
        })
    }

    fn begin_batch(&self) -> Result<TokenStream> {
        let (runtime, ids, key) = (&self.runtime, &self.batch, self.key.key(self.scope()));
        let (cache, origin) =
            (self.options.cache(runtime)?, self.origin(&self.key.batch_template(self.scope()))?);
        let key = code_at!(self.key.span => #runtime::private::entry_key(#key));
        let bind_key = self.active("bloom").map(|_| code!(let key = #key; let _ = &key;));
        let prepare = self.prepare_key(&code!(call))?;
        Ok(code_at! {self.output_span() =>
            let (batch, mut call) = returns.begin_batch(
                #cache,
                #origin,
                &#ids[..],
                |id, out| #runtime::Key::write_key(&#key, out),
                |id, call| { let _ = (id, &call); #bind_key #prepare },
            );
        })
    }

    /// The function's result, from a `Result<Outcomes, E>`.
    pub(super) fn assemble(&self, outcomes: TokenStream) -> TokenStream {
        let errors = self.errors();
        match self.batch {
            Some(_) => {
                code_at!(self.output_span() => returns.assemble_batch(batch, #errors, #outcomes))
            }
            None => code_at!(self.output_span() => returns.assemble(#errors, #outcomes)),
        }
    }

    fn errors(&self) -> TokenStream {
        let runtime = &self.runtime;
        match self.active("error_ttl") {
            Some(setting) => {
                code_at!(setting.span => #runtime::private::stored_errors(returns.error_probe()))
            }
            None if self.error_may_borrow() => code!(returns.error_probe().unshared()),
            None => code!((&&returns.error_probe()).cached_errors()),
        }
    }

    /// Method lookup ignores lifetimes, so it would choose to share such an error, and then fail.
    fn error_may_borrow(&self) -> bool {
        let generics = self
            .function
            .item
            .sig
            .generics
            .type_params()
            .map(|parameter| name_of(&parameter.ident));
        // The parameters of an `impl` cannot be seen from here, but most are one letter.
        let letters = ('A'..='Z').map(String::from);
        let error = type_arguments(&self.function.output).get(1).copied();
        borrows(&self.function.output)
            || generics.chain(letters).chain(["Self".to_owned()]).any(|name| mentions(error, &name))
    }

    fn load_in_place(&self) -> Result<TokenStream> {
        let (runtime, done) =
            (&self.runtime, self.assemble(code!(::core::result::Result::Ok(outcomes))));
        let missing = self.batch.as_ref().map(|_| code!(let missing = batch.ids.missing(&load);));
        let load = self.load(|outcomes| self.assemble(outcomes))?;
        Ok(code! {
            let mut load = match call.lookup().await {
                #runtime::private::Step::Done(outcomes) => return #done,
                step => step.into_load(),
            };
            #missing
            #load
        })
    }

    /// Runs the body under `load`, and stores its result. `finish` wraps the `Result<Outcomes, E>`.
    pub(super) fn load(&self, finish: impl Fn(TokenStream) -> TokenStream) -> Result<TokenStream> {
        let (runtime, errors, ttls) = (&self.runtime, self.errors(), self.ttls()?);
        let (before, store) = self.store()?;
        let body = self.function.future(runtime, self.uses_arguments_late());
        let loaded = code!(returns.split(load.run(#body).await));
        let ending = if self.any_of(&["stale_if_error", "error_ttl"]).is_some() {
            let transient = self.options.read("transient", Setting::expression)?;
            let transient =
                transient.map_or_else(|| code!(|_| true), |transient| code!(#transient));
            let equal = match self.active("error_ttl") {
                Some(_) => code!((&&&&returns.error_probe()).cached_equal()),
                None => code!(::core::option::Option::None),
            };
            let outcomes = finish(code!(outcomes));
            code! {
                let equal = #equal;
                let ending = #runtime::private::conclude_or_recover(#loaded, load, #errors, equal, #transient, #store);
                let outcomes = ending.await;
                #outcomes
            }
        } else {
            // The error is never held across an await, so it need not be `Send`.
            let failed = finish(code!(failed));
            let stored = finish(code!(::core::result::Result::Ok(outcomes)));
            code! {
                let stored = match #runtime::private::conclude(#loaded, load, #errors, #store) {
                    ::core::result::Result::Ok(stored) => stored,
                    ::core::result::Result::Err(failed) => return #failed,
                };
                let outcomes = stored.await;
                #stored
            }
        };
        let ids = self.missing_ids();
        Ok(code!(#ttls #before #ids #ending))
    }

    fn uses_arguments_late(&self) -> bool {
        let closures =
            ["keep", "transient", "ttl"].into_iter().filter_map(|name| self.options.get(name));
        let names_one = |value: TokenStream| {
            self.variables.iter().any(|variable| mentions(&value, &name_of(variable)))
        };
        closures
            .filter(|setting| setting.is_closure())
            .filter_map(|setting| setting.value().ok())
            .any(names_one)
            || self.tags.iter().any(Name::uses_arguments_late)
    }

    /// Shadows a batch's argument with the ids in `missing`.
    pub(super) fn missing_ids(&self) -> Option<TokenStream> {
        let ids = self.batch.as_ref()?;
        let parameter = self
            .function
            .parameters
            .iter()
            .find(|parameter| parameter.whole.as_ref() == Some(ids))?;
        let (ty, value) = match bare(&parameter.ty) {
            Type::Reference(syn::TypeReference { elem, .. }) => {
                (code!(&#elem), code!(&missing.ids))
            }
            owned => (
                code!(#owned),
                code!(::core::convert::From::from(::core::clone::Clone::clone(&missing.ids))),
            ),
        };
        Some(code!(let mut #ids: #ty = #value; let _ = &mut #ids;))
    }

    /// A probe of the type that each entry holds.
    pub(super) fn generate_value_probe(&self) -> TokenStream {
        match self.batch {
            Some(_) => code_at!(self.output_span() => returns.item_probe()),
            None => code!(returns.value_probe()),
        }
    }

    /// What has to run before the body, and the closure that stores its value.
    fn store(&self) -> Result<(TokenStream, TokenStream)> {
        let probe = self.generate_value_probe();
        let (mut before, mut options) = (TokenStream::new(), TokenStream::new());
        if let Some(keep) = self.options.read("keep", Setting::expression)? {
            options.extend(code_at!(keep.span() => described.keep = #probe.apply(value, #keep);));
        }
        if let Some(ttl) = self
            .options
            .get("ttl")
            .filter(|ttl| ttl.is_closure())
            .map(Setting::expression)
            .transpose()?
        {
            options.extend(code_at!(ttl.span() => described.deadline = ::core::option::Option::Some(#probe.apply(value, #ttl));));
        }
        for (number, tag) in self.tags.iter().enumerate().filter(|(_, tag)| tag.uses_result) {
            let deferred = tag.deferred(
                self.scope(),
                number,
                |key| code_at!(tag.span => described.tag(&#key);),
            );
            before.extend(deferred.before);
            options.extend(deferred.after);
        }
        let equal = if self.has_no_codec() {
            code!(::core::option::Option::None)
        } else {
            code!((&&&&#probe).cached_equal())
        };
        let store = match self.batch {
            Some(_) => {
                code_at!(self.output_span() => |load, loaded| returns.store_batch(load, &missing, loaded, #equal, |described, id, value| {
                    let _ = (&described, id, value);
                    #options
                }))
            }
            None => {
                code_at!(self.output_span() => |load, loaded| returns.store(load, loaded, #equal, &mut |described, value| {
                    let _ = (&described, value);
                    #options
                }))
            }
        };
        Ok((before, store))
    }
}
