//! Finds where code uses a variable, and which of its fields.

use proc_macro2::{Delimiter, Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Pat};

use crate::logging::remove_logged_arguments;
use crate::tokens::{is_pair, is_punct, name_of};

pub struct Use {
    /// The variable, and then the fields.
    pub path: Vec<String>,
    /// The method that is called on it, if that has no arguments and gives only a part of it.
    pub getter: Option<String>,
    pub span: Span,
}

/// How the names of the methods start that give all of their receiver, in another form.
const CONVERSIONS: [&str; 10] =
    ["as_", "borrow", "clone", "copied", "deref", "into", "iter", "to_", "trim", "unwrap"];

impl Use {
    /// The path, with the getter as its last step.
    pub fn part(&self) -> Vec<String> {
        self.path
            .iter()
            .cloned()
            .chain(self.getter.iter().map(|name| format!("{name}()")))
            .collect()
    }
}

fn getter(method: &Ident) -> Option<String> {
    Some(name_of(method)).filter(|name| !CONVERSIONS.iter().any(|start| name.starts_with(start)))
}

/// Follows `let other = variable;`, and stops where another variable takes the name.
pub fn in_block(block: &Block, variable: &str) -> Vec<Use> {
    let mut finder = Finder { variable, names: vec![variable.to_owned()], uses: Vec::new() };
    let mut block = block.clone();
    remove_logged_arguments(&mut block);
    finder.visit_block_mut(&mut block);
    finder.uses
}

/// For what is not parsed, such as the arguments of a macro.
pub fn in_tokens(tokens: TokenStream, variable: &str) -> Vec<Use> {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    let mut uses = Vec::new();
    for (index, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Group(group) => uses.extend(in_tokens(group.stream(), variable)),
            TokenTree::Ident(ident)
                if name_of(ident) == variable && is_variable(&tokens, index) =>
            {
                let (fields, rest) = fields(&tokens[index + 1..]);
                let getter = match rest {
                    [dot, TokenTree::Ident(method), TokenTree::Group(arguments), ..]
                        if is_punct(Some(dot), '.') && arguments.stream().is_empty() =>
                    {
                        getter(method)
                    }
                    _ => None,
                };
                let path = [variable.to_owned()].into_iter().chain(fields).collect();
                uses.push(Use { path, getter, span: ident.span() });
            }
            TokenTree::Literal(text) if captures(&text.to_string(), variable) => {
                uses.push(Use { path: vec![variable.to_owned()], getter: None, span: text.span() });
            }
            _ => {}
        }
    }
    uses
}

/// Not a field, a part of a path, or the label in `name: value` or `name = value`.
fn is_variable(tokens: &[TokenTree], index: usize) -> bool {
    let before = |pair| index >= 2 && is_pair(tokens, index - 2, pair);
    let is_field = index > 0 && is_punct(tokens.get(index - 1), '.') && !before(['.', '.']);
    let is_assigned = is_punct(tokens.get(index + 1), '=')
        && ![['=', '='], ['=', '>']].into_iter().any(|pair| is_pair(tokens, index + 1, pair));
    !(is_field || is_assigned || before([':', ':']) || is_punct(tokens.get(index + 1), ':'))
}

/// The fields at the start of `.a.b.method()`, and the rest. A `[]` stands for each element.
fn fields(mut tokens: &[TokenTree]) -> (Vec<String>, &[TokenTree]) {
    let is_group = |token: Option<&TokenTree>, delimiter| matches!(token, Some(TokenTree::Group(group)) if group.delimiter() == delimiter);
    let mut fields = Vec::new();
    loop {
        match tokens {
            [TokenTree::Group(each), rest @ ..]
                if each.stream().is_empty() && each.delimiter() == Delimiter::Bracket =>
            {
                fields.push("[]".to_owned());
                tokens = rest;
            }
            [dot, field @ (TokenTree::Ident(_) | TokenTree::Literal(_)), rest @ ..]
                if is_punct(Some(dot), '.')
                    && !is_group(rest.first(), Delimiter::Parenthesis)
                    && !is_pair(rest, 0, [':', ':']) =>
            {
                // `.0.1` is one token.
                fields.extend(
                    field.to_string().trim_start_matches("r#").split('.').map(String::from),
                );
                tokens = rest;
            }
            _ => break,
        }
    }
    while fields.pop_if(|field| field == "[]").is_some() {}
    (fields, tokens)
}

fn captures(literal: &str, variable: &str) -> bool {
    ['}', ':'].iter().any(|end| literal.replace("{{", "").contains(&format!("{{{variable}{end}")))
}

fn member_name(member: &syn::Member) -> String {
    member.to_token_stream().to_string().trim_start_matches("r#").to_owned()
}

struct Finder<'a> {
    variable: &'a str,
    /// What the variable is called just here.
    names: Vec<String>,
    uses: Vec<Use>,
}

impl Finder<'_> {
    /// The path, if the expression is the variable or one of its fields.
    fn place(&self, expression: &Expr) -> Option<Use> {
        match expression {
            Expr::Path(path) => {
                let ident =
                    path.path.get_ident().filter(|ident| self.names.contains(&name_of(ident)))?;
                Some(Use { path: vec![self.variable.to_owned()], getter: None, span: ident.span() })
            }
            Expr::Field(field) => {
                let mut base = self.place(&field.base)?;
                base.path.push(member_name(&field.member));
                Some(base)
            }
            Expr::Reference(inner) => self.place(&inner.expr),
            Expr::Paren(inner) => self.place(&inner.expr),
            Expr::Group(inner) => self.place(&inner.expr),
            _ => None,
        }
    }

    fn scoped(&mut self, visit: impl FnOnce(&mut Self)) {
        let outer = self.names.clone();
        visit(self);
        self.names = outer;
    }
}

impl VisitMut for Finder<'_> {
    fn visit_expr_mut(&mut self, expression: &mut Expr) {
        if let Some(found) = self.place(expression) {
            return self.uses.push(found);
        }
        if let Expr::MethodCall(call) = expression
            && call.args.is_empty()
            && let Some(found) = self.place(&call.receiver)
        {
            return self.uses.push(Use { getter: getter(&call.method), ..found });
        }
        // A pattern hides a name only once the value that it matches has been looked at.
        match expression {
            Expr::Let(test) => {
                self.visit_expr_mut(&mut test.expr);
                self.visit_pat_mut(&mut test.pat);
            }
            Expr::ForLoop(each) => {
                self.visit_expr_mut(&mut each.expr);
                self.scoped(|inner| {
                    inner.visit_pat_mut(&mut each.pat);
                    inner.visit_block_mut(&mut each.body);
                });
            }
            Expr::If(choice) => {
                self.scoped(|inner| {
                    inner.visit_expr_mut(&mut choice.cond);
                    inner.visit_block_mut(&mut choice.then_branch);
                });
                choice.else_branch.iter_mut().for_each(|(_, other)| self.visit_expr_mut(other));
            }
            Expr::Closure(_) | Expr::While(_) => {
                self.scoped(|inner| visit_mut::visit_expr_mut(inner, expression))
            }
            _ => visit_mut::visit_expr_mut(self, expression),
        }
    }

    fn visit_local_mut(&mut self, local: &mut syn::Local) {
        let whole = local
            .init
            .as_ref()
            .and_then(|init| self.place(&init.expr))
            .filter(|found| found.path.len() == 1);
        match (&local.pat, whole) {
            (Pat::Ident(alias), Some(_)) => self.names.push(name_of(&alias.ident)),
            (Pat::Wild(_), Some(_)) => {}
            (Pat::Struct(pattern), Some(found))
                if local.init.as_ref().is_some_and(|init| init.diverge.is_none()) =>
            {
                for field in
                    pattern.fields.iter().filter(|field| !matches!(*field.pat, Pat::Wild(_)))
                {
                    let path = [&found.path[..], &[member_name(&field.member)]].concat();
                    self.uses.push(Use { path, getter: None, span: field.member.span() });
                }
                self.visit_pat_mut(&mut local.pat);
            }
            _ => {
                local.init.iter_mut().for_each(|init| self.visit_local_init_mut(init));
                self.visit_pat_mut(&mut local.pat);
            }
        }
    }

    fn visit_pat_ident_mut(&mut self, pattern: &mut syn::PatIdent) {
        self.names.retain(|name| *name != name_of(&pattern.ident));
        visit_mut::visit_pat_ident_mut(self, pattern);
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        self.scoped(|inner| visit_mut::visit_block_mut(inner, block));
    }

    fn visit_arm_mut(&mut self, arm: &mut syn::Arm) {
        self.scoped(|inner| visit_mut::visit_arm_mut(inner, arm));
    }

    /// An item sees no variables.
    fn visit_item_mut(&mut self, _: &mut syn::Item) {}

    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        for mut found in self.names.iter().flat_map(|name| in_tokens(call.tokens.clone(), name)) {
            found.path[0] = self.variable.to_owned();
            self.uses.push(found);
        }
    }
}
