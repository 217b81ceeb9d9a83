//! The parameters that may be a transaction or a connection. The runtime finds out which are.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Type, WherePredicate};

use crate::function::{Function, Parameter, bare};
use crate::name::Name;
use crate::tokens::{leaves, mentions, name_of};

/// Parts of the names of the traits that both pools and connections have.
const EXECUTOR_TRAITS: [&str; 5] =
    ["Executor", "Acquire", "Connection", "GenericClient", "Queryable"];
/// These are not probed, which saves compile time.
const SCALAR_TYPES: [&str; 18] = [
    "bool", "char", "f32", "f64", "i8", "i16", "i32", "i64", "i128", "isize", "str", "String",
    "u8", "u16", "u32", "u64", "u128", "usize",
];

/// An expression for the `HandleState` of all arguments, or `None` if none can be a handle.
///
/// It declares by-value parameters `mut`, since Diesel can be asked only through `&mut`.
pub fn generate_handle_state<'a>(
    runtime: &TokenStream,
    function: &mut Function,
    names: impl Iterator<Item = &'a Name> + Clone,
) -> Option<TokenStream> {
    let database = code!(#runtime::private::database);
    let (mut states, mut mutable_names) = (Vec::new(), Vec::new());
    for parameter in function.parameters.iter().filter(|parameter| !is_scalar(&parameter.ty)) {
        let (ty, conditions) = (&parameter.ty, &parameter.conditions);
        let merge_state =
            |other| code!(#conditions let state = ::core::cmp::Ord::max(state, #other););
        let kind = if is_data(parameter, names.clone()) {
            code!(Data)
        } else if is_executor(function, ty) {
            code!(Executor)
        } else {
            code!(Other)
        };
        // The variables of an inner pattern already borrow from the whole.
        let whole = parameter.whole.as_ref().filter(|_| parameter.inner_pattern.is_none());
        let variables = whole.map_or(&parameter.bindings[..], std::slice::from_ref);
        if variables.is_empty() && !mentions(ty, "impl") {
            let state = code!(#database::Parameter::new(#database::ParameterKind::#kind).classify_type::<#ty>());
            states.push(merge_state(state));
        }
        let paths = || names.clone().flat_map(|name| &name.paths);
        for variable in
            variables.iter().filter(|variable| !paths().any(|path| *path == [name_of(variable)]))
        {
            let access = match bare(ty) {
                _ if whole.is_none() => code!(Shared(&#variable)),
                Type::Reference(reference) if reference.mutability.is_some() => {
                    code!(Exclusive(&mut &mut *#variable))
                }
                ty if variable == "self" || matches!(ty, Type::Reference(_)) => {
                    code!(Shared(&#variable))
                }
                _ => {
                    mutable_names.push(variable.clone());
                    code!(Exclusive(&mut #variable))
                }
            };
            states.push(merge_state(
                code!(#database::get_handle_state!(#database::Access::#access, #kind)),
            ));
        }
    }
    mutable_names.iter().for_each(|name| function.set_mutable(name, true));
    (!states.is_empty()).then(|| {
        code!({
            let state = #database::HandleState::Idle;
            #(#states)*
            state
        })
    })
}

/// For a reader: lets the calls with a pool and those with a connection share their entries.
pub fn ignore_executors<'a>(
    function: &Function,
    names: impl Iterator<Item = &'a Name> + Clone,
) -> Option<TokenStream> {
    let get_type_name = |Parameter { ty, whole, conditions, .. }: &Parameter| {
        Some(if mentions(ty, "impl") {
            let whole = whole.as_ref()?;
            code!(#conditions ::core::any::type_name_of_val(&#whole))
        } else {
            code!(#conditions ::core::any::type_name::<#ty>())
        })
    };
    let executors = function.parameters.iter().filter(|parameter| {
        is_executor(function, &parameter.ty) && !is_data(parameter, names.clone())
    });
    let type_names = Vec::from_iter(executors.filter_map(get_type_name));
    (!type_names.is_empty()).then(|| code!(call.ignore_types(&[#(#type_names),*]);))
}

/// Whether a key or a tag reads the parameter.
fn is_data<'a>(parameter: &Parameter, names: impl Iterator<Item = &'a Name>) -> bool {
    names
        .flat_map(|name| &name.roots)
        .any(|root| parameter.bindings.iter().any(|variable| name_of(variable) == *root))
}

fn is_scalar(ty: &Type) -> bool {
    match bare(ty) {
        Type::Reference(reference) => is_scalar(&reference.elem),
        Type::Slice(_) => true,
        Type::Path(path) => SCALAR_TYPES.iter().any(|name| path.path.is_ident(name)),
        _ => false,
    }
}

fn is_executor(function: &Function, ty: &Type) -> bool {
    let generics = &function.item.sig.generics;
    let bounds = match bare(ty) {
        Type::Reference(reference) => return is_executor(function, &reference.elem),
        Type::ImplTrait(traits) => traits.to_token_stream(),
        Type::Path(path) => {
            let Some(name) = path.path.get_ident() else { return false };
            let Some(declared) = generics.type_params().find(|generic| generic.ident == *name)
            else {
                return false;
            };
            let clauses = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
            let about_it = clauses.filter_map(|predicate| match predicate {
                WherePredicate::Type(bound) if mentions(&bound.bounded_ty, &name_of(name)) => {
                    Some(&bound.bounds)
                }
                _ => None,
            });
            about_it.chain([&declared.bounds]).flat_map(ToTokens::to_token_stream).collect()
        }
        _ => return false,
    };
    let is_trait = |name: String| EXECUTOR_TRAITS.iter().any(|part| name.contains(part));
    leaves(bounds)
        .iter()
        .any(|token| matches!(token, TokenTree::Ident(name) if is_trait(name_of(name))))
}
