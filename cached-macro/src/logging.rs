//! Removes the arguments of logging macros, which do not change a function's result.

use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Local, Macro, Pat, Stmt};

use crate::tokens::name_of;

const LEVELS: [&str; 5] = ["trace", "debug", "info", "warn", "error"];
const LOGGING_CRATES: [&str; 2] = ["log", "tracing"];
const ERROR_DISCARDING_METHODS: [&str; 5] =
    ["is_err", "is_ok", "ok", "unwrap_or", "unwrap_or_default"];

/// A macro that is not named through `log` or `tracing` may be the user's own, so it counts as
/// logging only where its value is discarded.
pub fn remove_logged_arguments(block: &mut Block) {
    Remover.visit_block_mut(block);
}

struct Remover;

impl VisitMut for Remover {
    fn visit_macro_mut(&mut self, call: &mut Macro) {
        let path = get_path(call);
        if let [crate_name, name] = &path[..]
            && LOGGING_CRATES.contains(&&**crate_name)
            && (LEVELS.contains(&&**name) || is_span_name(name))
        {
            call.tokens = Default::default();
        }
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        let statement_count = block.stmts.len();
        for (index, statement) in block.stmts.iter_mut().enumerate() {
            let has_semicolon = match statement {
                Stmt::Macro(call) => call.semi_token.is_some(),
                Stmt::Expr(_, semicolon) => semicolon.is_some(),
                Stmt::Local(_) | Stmt::Item(_) => true,
            };
            if has_semicolon || index + 1 < statement_count {
                discard_statement(statement);
            }
        }
        visit_mut::visit_block_mut(self, block);
    }

    fn visit_expr_method_call_mut(&mut self, call: &mut syn::ExprMethodCall) {
        if call.method == "inspect" || call.method == "inspect_err" {
            discard_closure_results(call);
        }
        if ERROR_DISCARDING_METHODS.iter().any(|name| call.method == name)
            && let Expr::MethodCall(receiver) = &mut *call.receiver
            && receiver.method == "map_err"
        {
            discard_closure_results(receiver);
        }
        visit_mut::visit_expr_method_call_mut(self, call);
    }
}

fn get_path(call: &Macro) -> Vec<String> {
    call.path.segments.iter().map(|segment| name_of(&segment.ident)).collect()
}

fn discard_macro(call: &mut Macro) {
    if get_path(call).last().is_some_and(|name| LEVELS.contains(&&**name)) {
        call.tokens = Default::default();
    }
}

fn is_span_name(name: &str) -> bool {
    name == "span" || name.strip_suffix("_span").is_some_and(|level| LEVELS.contains(&level))
}

fn discard_closure_results(call: &mut syn::ExprMethodCall) {
    for argument in &mut call.args {
        if let Expr::Closure(closure) = argument {
            discard_expression(&mut closure.body);
        }
    }
}

/// For the value of a binding such as `_guard`.
fn discard_span(expression: &mut Expr) {
    match expression {
        Expr::MethodCall(call) if call.method == "entered" => discard_span(&mut call.receiver),
        Expr::Macro(call) if matches!(&get_path(&call.mac)[..], [name] if is_span_name(name)) => {
            call.mac.tokens = Default::default();
        }
        _ => {}
    }
}

fn discard_statement(statement: &mut Stmt) {
    match statement {
        Stmt::Macro(call) => discard_macro(&mut call.mac),
        Stmt::Expr(expression, _) => discard_expression(expression),
        Stmt::Local(Local { pat: Pat::Wild(_), init: Some(init), .. }) => {
            discard_expression(&mut init.expr);
        }
        Stmt::Local(Local { pat: Pat::Ident(guard), init: Some(init), .. })
            if name_of(&guard.ident).starts_with('_') =>
        {
            discard_span(&mut init.expr);
        }
        Stmt::Local(_) | Stmt::Item(_) => {}
    }
}

fn discard_expression(expression: &mut Expr) {
    let block = match expression {
        Expr::Macro(call) => return discard_macro(&mut call.mac),
        Expr::MethodCall(call) if call.method == "map_err" || call.method == "unwrap_or_else" => {
            return discard_closure_results(call);
        }
        Expr::Match(choice) => {
            return choice.arms.iter_mut().for_each(|arm| discard_expression(&mut arm.body));
        }
        Expr::If(choice) => {
            choice.else_branch.iter_mut().for_each(|(_, other)| discard_expression(other));
            &mut choice.then_branch
        }
        Expr::Block(inner) => &mut inner.block,
        Expr::ForLoop(inner) => &mut inner.body,
        Expr::While(inner) => &mut inner.body,
        _ => return,
    };
    block.stmts.last_mut().into_iter().for_each(discard_statement);
}
