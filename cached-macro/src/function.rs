//! The annotated function: its parameters, its output and its body, also under `async_trait`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Expr, FnArg, GenericArgument, ItemFn, Pat, ReceiverKind, Result, ReturnType, Stmt, Type,
    TypeParamBound, parse_quote,
};

use crate::tokens::{leaves, mentions, name_of};

pub struct Function {
    pub item: ItemFn,
    pub parameters: Vec<Parameter>,
    /// What awaiting it gives.
    pub output: Type,
    pub body: Block,
    /// Whether it is a plain function, which returns no future.
    pub is_blocking: bool,
}

pub struct Parameter {
    pub ty: Type,
    /// The variables that it brings into scope.
    pub bindings: Vec<Ident>,
    /// The variable that holds all of it, if there is one.
    pub whole: Option<Ident>,
    /// A pattern that only the body applies to `whole`.
    pub inner_pattern: Option<Pat>,
    /// Its `#[cfg]` attributes, which all code that names it has to repeat.
    pub conditions: TokenStream,
}

impl Function {
    pub fn parse(item: TokenStream, attribute: &str) -> Result<Self> {
        let Ok(mut item) = syn::parse2::<ItemFn>(item) else {
            bail!(Span::call_site(), "`#[{attribute}]` goes on a function with a body");
        };
        let declared = match &item.sig.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, ty) => (**ty).clone(),
        };
        let is_lazy = |token: &proc_macro2::TokenTree| token.to_string().ends_with("Future");
        let is_blocking = item.sig.asyncness.is_none() && !leaves(&declared).iter().any(is_lazy);
        if let Some(keyword) = item.sig.constness {
            bail!(keyword.span, "`#[{attribute}]` cannot go on a `const fn`: remove `const`");
        }
        let (output, mut body) = match (
            item.sig.asyncness,
            boxed_output(&declared),
            boxed_body(&mut item.block).cloned(),
        ) {
            (asyncness, ..) if asyncness.is_some() || is_blocking => {
                (declared, (*item.block).clone())
            }
            (None, Some(output), Some(body)) if item.block.stmts.len() == 1 => (output, body),
            _ => bail!(
                item.sig.fn_token.span,
                "`#[{attribute}]` cannot see when a returned future runs: write `async fn {}`",
                item.sig.ident
            ),
        };
        let parameters =
            item.sig.inputs.iter().map(|input| Parameter::new(input, &mut body)).collect();
        Ok(Self { item, parameters, output, body, is_blocking })
    }

    pub fn bindings(&self) -> Vec<Ident> {
        self.parameters.iter().flat_map(|parameter| parameter.bindings.clone()).collect()
    }

    /// Brings the variables of inner patterns into scope, as references.
    pub fn inner_bindings(&self) -> TokenStream {
        let borrow = |parameter: &Parameter| {
            let (whole, mut pattern) =
                (parameter.whole.as_ref()?, parameter.inner_pattern.clone()?);
            let (bindings, conditions) = (plain_bindings(&mut pattern), &parameter.conditions);
            (!parameter.bindings.is_empty())
                .then(|| code!(#conditions let #pattern = &#whole; #conditions let _ = (#(&#bindings,)*);))
        };
        self.parameters.iter().filter_map(borrow).collect()
    }

    /// Its path and place, for messages.
    pub fn label(&self) -> TokenStream {
        let name = name_of(&self.item.sig.ident);
        code!(::core::concat!(::core::module_path!(), "::", #name))
    }

    /// The declared output, with `_` for what cannot be written in a body.
    pub fn written_output(&self) -> Type {
        struct Infer;
        impl VisitMut for Infer {
            fn visit_type_mut(&mut self, ty: &mut Type) {
                match ty {
                    Type::ImplTrait(_) | Type::Never(_) => *ty = parse_quote!(_),
                    _ => visit_mut::visit_type_mut(self, ty),
                }
            }
        }
        let mut output = self.output.clone();
        Infer.visit_type_mut(&mut output);
        output
    }

    /// The body as a future of the declared type. It owns the arguments, as the function did,
    /// unless they are needed after it.
    pub fn future(&self, runtime: &TokenStream, leaves_arguments: bool) -> TokenStream {
        let (output, body, statements) = (self.written_output(), &self.body, &self.body.stmts);
        // In a block of its own, a lone expression has needless braces. Outside one, an item comes
        // after a statement. Both are lints.
        let statements = if matches!(statements.first(), Some(Stmt::Item(_))) {
            code!(#body)
        } else {
            code!(#(#statements)*)
        };
        let capture = (!leaves_arguments).then(|| code!(move));
        let mut future = if self.is_blocking { code!(#capture ||) } else { code!(async #capture) };
        // The user's braces, so that the user's edition governs the temporaries.
        body.brace_token.surround(&mut future, |inside| {
            inside.extend(code! {
                if let ::core::option::Option::Some(never) = #runtime::private::declared::<#output>() {
                    return never;
                }
                #statements
            });
        });
        if self.is_blocking {
            return code!({
                let body = #runtime::private::once(#future);
                async move { #runtime::private::unblocked(body) }
            });
        }
        future
    }

    /// Lets statements that await stand at the end of the function.
    pub fn awaiting(&self, runtime: &TokenStream, statements: TokenStream) -> TokenStream {
        if self.is_blocking {
            code!(#runtime::private::block_on(async { #statements }))
        } else {
            statements
        }
    }

    /// Adds or removes the `mut` of a parameter.
    pub fn set_mutable(&mut self, name: &Ident, is_mutable: bool) {
        for input in &mut self.item.sig.inputs {
            if let FnArg::Typed(typed) = input
                && let Pat::Ident(pattern) = &mut *typed.pat
                && pattern.ident == *name
            {
                pattern.mutability = is_mutable.then(|| pattern.mutability.unwrap_or_default());
            }
        }
    }

    /// The function with `statements` for a body.
    pub fn rebuild(mut self, statements: TokenStream) -> TokenStream {
        let block = if self.item.sig.asyncness.is_some() || self.is_blocking {
            Some(&mut *self.item.block)
        } else {
            boxed_body(&mut self.item.block)
        };
        if let Some(block) = block {
            block.stmts = vec![Stmt::Expr(Expr::Verbatim(statements), None)];
        }
        self.item.into_token_stream()
    }
}

impl Parameter {
    fn new(input: &FnArg, body: &mut Block) -> Self {
        let typed = match input {
            FnArg::Typed(typed) => typed,
            FnArg::Receiver(receiver) => {
                let ty = match &receiver.kind {
                    ReceiverKind::Reference(_, _, mutability) => parse_quote!(&#mutability Self),
                    ReceiverKind::Typed(_, ty) => (**ty).clone(),
                    _ => parse_quote!(Self),
                };
                let ident = Ident::new("self", receiver.self_token.span());
                return Self {
                    ty,
                    bindings: vec![ident.clone()],
                    whole: Some(ident),
                    inner_pattern: None,
                    conditions: TokenStream::new(),
                };
            }
        };
        let whole = match &*typed.pat {
            Pat::Ident(pattern) if pattern.subpat.is_none() && pattern.by_ref.is_none() => {
                Some(pattern.ident.clone())
            }
            _ => None,
        };
        let renamed = whole.as_ref().filter(|whole| name_of(whole).starts_with("__arg"));
        let inner_pattern = renamed.and_then(|whole| moved_pattern(whole, body));
        let mut bindings =
            plain_bindings(&mut inner_pattern.clone().unwrap_or_else(|| (*typed.pat).clone()));
        // `async_trait` gives a `_` parameter a name, which the body only drops.
        bindings.retain(|binding| inner_pattern.is_none() || Some(binding) != whole.as_ref());
        let conditions = typed.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg"));
        Self {
            ty: (*typed.ty).clone(),
            bindings,
            whole,
            inner_pattern,
            conditions: code!(#(#conditions)*),
        }
    }
}

/// Takes `mut` and `ref` out of a pattern, and returns its variables.
fn plain_bindings(pattern: &mut Pat) -> Vec<Ident> {
    struct Collect(Vec<Ident>);
    impl VisitMut for Collect {
        fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
            // By convention the others are unit structs and constants.
            if !name_of(&pattern.ident).starts_with(char::is_uppercase) {
                self.0.push(pattern.ident.clone());
            }
            (pattern.by_ref, pattern.mutability) = (None, None);
            visit_mut::visit_pat_ident_mut(self, pattern);
        }
    }
    let mut collect = Collect(Vec::new());
    collect.visit_pat_mut(pattern);
    collect.0
}

/// `async_trait` moves a parameter's pattern into a `let` of the body.
fn moved_pattern(whole: &Ident, body: &mut Block) -> Option<Pat> {
    struct Find(String, Option<Pat>);
    impl VisitMut for Find {
        fn visit_local_mut(&mut self, local: &mut syn::Local) {
            let is_move = |init: &syn::LocalInit| {
                matches!(*init.expr, Expr::Block(_) | Expr::Path(_))
                    && mentions(&init.expr, &self.0)
            };
            if self.1.is_none() && local.init.as_ref().is_some_and(is_move) {
                self.1 = Some(local.pat.clone());
            }
            visit_mut::visit_local_mut(self, local);
        }
    }
    let mut find = Find(name_of(whole), None);
    find.visit_block_mut(body);
    find.1
}

/// The block in a final `Box::pin(async move { … })`.
fn boxed_body(block: &mut Block) -> Option<&mut Block> {
    let Stmt::Expr(Expr::Call(call), None) = block.stmts.last_mut()? else { return None };
    let is_pin = mentions(&call.func, "Box") && mentions(&call.func, "pin");
    match call.args.first_mut()? {
        Expr::Async(future) if is_pin && future.capture.is_some() => Some(&mut future.block),
        _ => None,
    }
}

/// The `T` of `Pin<Box<dyn Future<Output = T>>>`.
fn boxed_output(declared: &Type) -> Option<Type> {
    let pinned = *type_arguments(declared).first()?;
    let Type::TraitObject(future) = type_arguments(pinned).first()? else { return None };
    let traits = future.bounds.iter().filter_map(|bound| match bound {
        TypeParamBound::Trait(bound) => Some(&bound.path),
        _ => None,
    });
    traits.flat_map(arguments).find_map(|argument| match argument {
        GenericArgument::AssocType(output) => Some(output.ty.clone()),
        _ => None,
    })
}

/// The types in the last angle brackets of a path type.
pub fn type_arguments(ty: &Type) -> Vec<&Type> {
    let Type::Path(ty) = bare(ty) else { return Vec::new() };
    let types = arguments(&ty.path).filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    });
    types.collect()
}

/// Without parentheses, or the invisible group of a `macro_rules!` fragment.
pub fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(group) => bare(&group.elem),
        _ => ty,
    }
}

fn arguments(path: &syn::Path) -> impl Iterator<Item = &GenericArgument> {
    let angled = path.segments.last().and_then(|segment| match &segment.arguments {
        syn::PathArguments::AngleBracketed(angled) => Some(&angled.args),
        _ => None,
    });
    angled.into_iter().flatten()
}
